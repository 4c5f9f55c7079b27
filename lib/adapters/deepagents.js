'use strict'
// A sandbox as a backend of `deepagents`.

const { randomUUID } = require('node:crypto')
const { join, resolve } = require('node:path')
const { checkOptions, TEXT } = require('../options.js')
const { checkSandbox, codeOf, describeError, explain, joinLines, mediaTypeOf, statusOf } = require('./shared.js')

/** @typedef {import('deepagents').SandboxBackendProtocolV2} Backend */

/** The framework keeps large results, old messages and images under these, at the root of the file system. */
const ARTIFACT_FOLDERS = /^\/(large_tool_results|conversation_history|blobs)(\/|$)/
/** The framework saves a long output to a file itself, so nearly all of it is worth keeping. */
const KEPT_OUTPUT_BYTES = 16 << 20
const MAX_GLOB_RESULTS = 10_000

/** @type {Record<string, import('deepagents').FileOperationError>} */
const TRANSFER_ERRORS = {
  ENOENT: 'file_not_found',
  EISDIR: 'is_directory',
  EACCES: 'permission_denied',
  EPERM: 'permission_denied',
  ERR_REFUSED: 'permission_denied',
}
/** @param {unknown} error */
const toTransferError = (error) => TRANSFER_ERRORS[codeOf(error) ?? ''] ?? 'invalid_path'

/** @implements {Backend} */
class CordonBackend {
  id = `cordon-${randomUUID()}`
  #sandbox
  #artifacts

  /**
   * @param {import('../../index.js').Sandbox} sandbox
   * @param {import('../../types/adapters/deepagents.js').CordonBackendOptions} [options]
   */
  constructor(sandbox, options = {}) {
    this.#sandbox = checkSandbox(sandbox)
    checkOptions(options, { artifacts: TEXT })
    this.#artifacts = resolve(sandbox.cwd, options.artifacts ?? join(sandbox.tmpdir, 'deepagents'))
  }

  /** @type {Backend['execute']} */
  async execute(command) {
    try {
      const job = this.#sandbox.start(command, { keepBytes: KEPT_OUTPUT_BYTES })
      job.closeInput()
      const exit = await job.exited
      const { output, truncated } = job.read()
      return { output: joinLines(output, explain(exit)), exitCode: statusOf(exit), truncated }
    } catch (error) {
      return { output: describeError(error), exitCode: 1, truncated: false }
    }
  }

  /** @type {Backend['ls']} */
  ls(path) {
    return this.#attempt(async () => {
      const entries = await this.#sandbox.readdir(this.#toReal(path))
      return { files: await Promise.all(entries.map(({ name }) => this.#describe(path, name))) }
    })
  }

  /** @type {Backend['read']} */
  read(path, offset = 0, limit = 500) {
    return this.#attempt(async () => {
      const [real, mimeType] = [this.#toReal(path), mediaTypeOf(path)]
      if (mimeType) return { content: new Uint8Array(await this.#sandbox.readFile(real)), mimeType }
      // One line more shows whether the file goes on.
      const range = { startLine: offset + 1, endLine: offset + limit + 1 }
      const text = await this.#sandbox.readFile(real, { ...range, encoding: 'utf8' })
      if (text.includes('\0')) return { error: `${path} is not a text file` }
      if (text === '' && offset > 0) return { error: `${path} has fewer than ${offset + 1} lines` }
      const lines = text === '' ? [] : text.replace(/\n$/, '').split('\n')
      const shown = lines.slice(0, limit)
      const endLine = offset + shown.length
      const rest = lines.length > limit ? { nextOffset: endLine } : { totalLines: endLine }
      const place = shown.length > 0 ? { startLine: offset + 1, endLine, ...rest } : {}
      return { content: shown.join('\n'), mimeType: 'text/plain', ...place }
    })
  }

  /** @type {Backend['readRaw']} */
  readRaw(path) {
    return this.#attempt(async () => {
      const [real, mimeType] = [this.#toReal(path), mediaTypeOf(path)]
      const bytes = await this.#sandbox.readFile(real)
      const time = new Date((await this.#sandbox.stat(real, { follow: true })).mtimeMs).toISOString()
      const content = mimeType ? new Uint8Array(bytes) : bytes.toString()
      return { data: { content, mimeType: mimeType ?? 'text/plain', created_at: time, modified_at: time } }
    })
  }

  /** @type {Backend['write']} */
  write(path, content) {
    return this.#attempt(async () => {
      // As the framework's own backends do, this takes the content of an image or the like as Base64.
      await this.#sandbox.writeFile(this.#toReal(path), content, mediaTypeOf(path) ? 'base64' : 'utf8')
      return { path, filesUpdate: null }
    })
  }

  /** @type {Backend['edit']} */
  edit(path, old, replacement, all = false) {
    return this.#attempt(async () => {
      const { replacements } = await this.#sandbox.editFile(this.#toReal(path), { old, new: replacement, all })
      return { path, filesUpdate: null, occurrences: replacements }
    })
  }

  /** @type {NonNullable<Backend['delete']>} */
  delete(path) {
    return this.#attempt(async () => {
      const real = this.#toReal(path)
      if (real === this.#sandbox.cwd) return { error: `${path} is the whole workspace, which is not deleted` }
      await this.#sandbox.rm(real, { recursive: true })
      return { path, filesUpdate: null }
    })
  }

  /** @type {Backend['glob']} */
  glob(pattern, path = '/') {
    return this.#attempt(async () => {
      const cwd = this.#toReal(path)
      // The framework tells the model that a pattern's leading slash is the folder to be searched.
      const relative = (pattern.startsWith(`${cwd}/`) ? pattern.slice(cwd.length) : pattern).replace(/^\/+/, '')
      const found = await this.#sandbox.glob(relative, { cwd, limit: MAX_GLOB_RESULTS })
      return { files: found.map((name) => ({ path: this.#toShown(path, name) })), truncated: found.truncated }
    })
  }

  /** @type {Backend['grep']} */
  grep(pattern, path, glob, maxCount) {
    return this.#attempt(async () => {
      const options = { cwd: this.#toReal(path ?? '/'), glob: glob ?? undefined, limit: maxCount ?? undefined }
      const found = await this.#sandbox.grep(pattern, { ...options, literal: true })
      const matches = found.map((match) => ({ ...match, path: this.#toShown(path ?? '/', match.path) }))
      return { matches, truncated: found.truncated }
    })
  }

  /** @type {NonNullable<Backend['uploadFiles']>} */
  async uploadFiles(files) {
    const results = []
    for (const [path, bytes] of files) {
      const error = await this.#sandbox.writeFile(this.#toReal(path), bytes).then(() => null, toTransferError)
      results.push({ path, error })
    }
    return results
  }

  /** @type {NonNullable<Backend['downloadFiles']>} */
  downloadFiles(paths) {
    const download = (/** @type {string} */ path) =>
      this.#sandbox.readFile(this.#toReal(path)).then(
        (bytes) => ({ path, content: new Uint8Array(bytes), error: null }),
        (error) => ({ path, content: null, error: toTransferError(error) }),
      )
    return Promise.all(paths.map(download))
  }

  /**
   * Paths are the machine's own, as commands see them. But the framework's tools start at `/`, which is taken to mean
   * the workspace.
   * @param {string} path
   */
  #toReal(path) {
    if (ARTIFACT_FOLDERS.test(path)) return join(this.#artifacts, resolve(path))
    return path === '/' ? this.#sandbox.cwd : resolve(this.#sandbox.cwd, path)
  }

  /**
   * The absolute path by which the model can name something that was found in `folder`.
   * @param {string} folder
   * @param {string} name
   */
  #toShown(folder, name) {
    return resolve(ARTIFACT_FOLDERS.test(folder) ? folder : this.#toReal(folder), name)
  }

  /**
   * @param {string} folder
   * @param {string} name
   * @returns {Promise<import('deepagents').FileInfo>}
   */
  async #describe(folder, name) {
    const path = this.#toShown(folder, name)
    const status = await this.#sandbox.stat(this.#toReal(path), { follow: true }).catch(() => undefined)
    if (!status) return { path }
    const isFolder = status.type === 'directory'
    const modified = new Date(status.mtimeMs).toISOString()
    return { path: isFolder ? `${path}/` : path, is_dir: isFolder, size: status.size, modified_at: modified }
  }

  /**
   * The protocol has failures as values, whose text goes to the model.
   * @template T
   * @param {() => Promise<T>} work
   */
  async #attempt(work) {
    try {
      return await work()
    } catch (error) {
      const hint = codeOf(error) === 'ERR_REFUSED' ? `. The workspace is ${this.#sandbox.cwd}` : ''
      return { error: describeError(error) + hint }
    }
  }
}

module.exports = { CordonBackend }
