'use strict'
// One run's use of a sandbox, for the OpenAI Agents SDK.

const { dirname, join, resolve } = require('node:path')
const { Commands, format } = require('./openai-agents-commands.js')
const { describeError, mediaTypeOf, orNull } = require('./shared.js')

/** @typedef {Required<import('@openai/agents/sandbox').SandboxSession>} Api */
/** @typedef {typeof import('@openai/agents/sandbox') & Pick<typeof import('@openai/agents'), 'applyDiff'>} Sdk */

/** The framework's own limit. */
const MAX_IMAGE_BYTES = 10 << 20

class Session {
  #sandbox
  #sdk
  #commands
  /** @type {Map<number, ReturnType<import('../../index.js').Sandbox['expose']>>} */
  #ports = new Map()

  /**
   * @param {import('../../index.js').Sandbox} sandbox
   * @param {Api['state']} state
   * @param {Sdk} sdk
   */
  constructor(sandbox, state, sdk) {
    this.state = state
    this.#sandbox = sandbox
    this.#sdk = sdk
    this.#commands = new Commands(sandbox)
  }

  supportsPty() {
    return true
  }

  /** @type {Api['exec']} */
  async exec(args) {
    this.#refuseUser(args.runAs)
    return this.#commands.start(args, this.state.environment)
  }

  /** @type {Api['execCommand']} */
  async execCommand(args) {
    return format(await this.exec(args))
  }

  /** @type {Api['writeStdin']} */
  async writeStdin(args) {
    return format(await this.#commands.write(args))
  }

  /** @type {Api['createEditor']} */
  createEditor(runAs) {
    this.#refuseUser(runAs)
    const [sandbox, { applyDiff }] = [this.#sandbox, this.#sdk]
    /** @param {unknown} error */
    const failed = (error) => ({ status: /** @type {const} */ ('failed'), output: describeError(error) })
    /** @type {(operation: { path: string, diff: string }) => Promise<void>} */
    const create = async ({ path, diff }) => sandbox.writeFile(path, applyDiff('', diff, 'create'), { flag: 'wx' })
    /** @type {(operation: { path: string, diff: string, moveTo?: string }) => Promise<void>} */
    const update = async ({ path, diff, moveTo }) => {
      // Bytes that are not UTF-8 would be lost on the way through a string.
      const old = new TextDecoder('utf-8', { fatal: true, ignoreBOM: true }).decode(await sandbox.readFile(path))
      await sandbox.writeFile(path, applyDiff(old, diff))
      if (!moveTo) return
      try {
        await sandbox.mkdir(dirname(moveTo), { recursive: true })
        await sandbox.rename(path, moveTo)
      } catch (error) {
        await sandbox.writeFile(path, old)
        throw error
      }
    }
    return {
      createFile: (operation) => create(operation).catch(failed),
      updateFile: (operation) => update(operation).catch(failed),
      deleteFile: ({ path }) => sandbox.rm(path).catch(failed),
    }
  }

  /** @type {Api['viewImage']} */
  async viewImage({ path, runAs }) {
    const data = new Uint8Array(await this.readFile({ path, runAs, maxBytes: MAX_IMAGE_BYTES + 1 }))
    const mediaType = mediaTypeOf(path)
    if (!mediaType?.startsWith('image/')) throw new Error(`${path} is not named as a PNG, JPEG, GIF or WebP image`)
    if (data.length > MAX_IMAGE_BYTES) throw new Error(`${path} is larger than 10 MiB`)
    return { type: 'image', image: { data, mediaType } }
  }

  /** @param {Parameters<Api['readFile']>[0]} args */
  async readFile({ path, runAs, maxBytes }) {
    this.#refuseUser(runAs)
    const bytes = await orNull(this.#sandbox.readFile(path, { length: maxBytes }))
    if (!bytes) throw new this.#sdk.SandboxWorkspaceReadNotFoundError(`${path} was not found`)
    return bytes
  }

  /** @type {Api['listDir']} */
  async listDir({ path, runAs }) {
    this.#refuseUser(runAs)
    const entries = await this.#sandbox.readdir(path || '.')
    return entries.map(({ name, type }) => ({
      name,
      path: join(path, name),
      type: type === 'directory' ? 'dir' : type === 'file' ? 'file' : 'other',
    }))
  }

  /** @type {Api['pathExists']} */
  async pathExists(path, runAs) {
    this.#refuseUser(runAs)
    return (await orNull(this.#sandbox.stat(path || '.'))) !== null
  }

  /** @type {Api['directoryExists']} */
  async directoryExists(path, runAs) {
    this.#refuseUser(runAs)
    return (await orNull(this.#sandbox.stat(path || '.', { follow: true })))?.type === 'directory'
  }

  /** @type {Api['applyManifest']} */
  async applyManifest(manifest, runAs) {
    this.#refuseUser(runAs ?? manifest.users[0]?.name ?? manifest.groups[0]?.name)
    for (const { path, hostPath = path, readOnly } of manifest.extraPathGrants) {
      if (hostPath !== path) this.#unsupported(`showing ${hostPath} at another path`)
      const { allowed, reason } = this.#sandbox.check(readOnly ? { read: path } : { write: path })
      if (allowed) continue
      throw new this.#sdk.SandboxConfigurationError(`the manifest grants ${path}, and the policy does not: ${reason}`)
    }
    for (const [path, entry] of Object.entries(manifest.entries)) await this.materializeEntry({ path, entry })
  }

  /** @type {Api['materializeEntry']} */
  async materializeEntry({ path, entry, runAs }) {
    this.#refuseUser(runAs ?? entry.group?.name)
    const mode = this.#sdk.permissionsForSandboxEntry(entry.permissions).toMode() & 0o777
    if (entry.type === 'file') return this.#sandbox.writeFile(path, entry.content, { mode })
    if (entry.type === 'local_file' || entry.type === 'local_dir') return this.#copy(resolve(entry.src), path || '.')
    if (entry.type !== 'dir') return this.#unsupported(`the ${entry.type} entry ${path}`)
    await this.#sandbox.mkdir(path || '.', { recursive: true })
    for (const [name, child] of Object.entries(entry.children ?? {})) {
      await this.materializeEntry({ path: join(path, name), entry: child })
    }
  }

  /** @type {Api['resolveExposedPort']} */
  async resolveExposedPort(inner) {
    const exposing = this.#ports.get(inner) ?? this.#sandbox.expose(inner)
    this.#ports.set(inner, exposing)
    const { port } = await exposing.catch((error) => {
      this.#ports.delete(inner)
      throw error
    })
    return this.#sdk.recordExposedPortEndpoint(this.state, { host: '127.0.0.1', port, tls: false }, inner)
  }

  /** Ends this session's commands and closes its ports. The sandbox stays open, for its owner to close. */
  async close() {
    const ports = [...this.#ports.values()]
    this.#ports.clear()
    await Promise.all([this.#commands.killAll(), ...ports.map(async (exposing) => (await exposing).close())])
  }

  /**
   * Copies files and folders, which the policy must let commands read.
   * @param {string} source
   * @param {string} target
   */
  async #copy(source, target) {
    const sandbox = this.#sandbox
    if (source === resolve(sandbox.cwd, target)) return
    if (resolve(sandbox.cwd, target).startsWith(join(source, '/'))) this.#unsupported(`copying ${source} into itself`)
    const { type, mode } = await sandbox.stat(source)
    if (type === 'file') return sandbox.writeFile(target, await sandbox.readFile(source), { mode: mode & 0o777 })
    if (type !== 'directory') this.#unsupported(`copying ${source}, which is neither a file nor a folder`)
    await sandbox.mkdir(target, { recursive: true })
    for (const { name } of await sandbox.readdir(source)) await this.#copy(join(source, name), join(target, name))
  }

  /** @param {string | undefined} name */
  #refuseUser(name) {
    if (name) this.#unsupported(`the user or group ${name}. Set runAs in the policy instead`)
  }

  /**
   * @param {string} what
   * @returns {never}
   */
  #unsupported(what) {
    throw new this.#sdk.SandboxUnsupportedFeatureError(`Cordon does not support ${what}`)
  }
}

module.exports = { Session }
