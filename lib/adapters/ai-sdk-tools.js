'use strict'
// Ready tools for the AI SDK: a shell, and the file tools. Each answers with text for the model.

const { AMOUNT, checkOptions, OF_EXEC } = require('../options.js')
const { checkSandbox, describeError, explain, joinLines, statusOf } = require('./shared.js')

const DEFAULT_OUTPUT_BYTES = 30_000
const DEFAULT_LINES = 2000
const MAX_RESULTS = 500

/** @type {(type: string) => (description: string) => { type: string, description: string }} */
const field = (type) => (description) => ({ type, description })
const [text, integer, flag] = ['string', 'integer', 'boolean'].map(field)
const PATH = text('Absolute, or relative to the workspace.')

/** @type {typeof import('../../types/adapters/ai-sdk.js').createTools} */
function createTools(sandbox, options = {}) {
  checkSandbox(sandbox)
  checkOptions(options, { maxOutputBytes: AMOUNT, timeoutMs: OF_EXEC.timeoutMs })
  const { maxOutputBytes = DEFAULT_OUTPUT_BYTES, timeoutMs } = options

  /** @type {(lines: string[], isCut: boolean, none: string) => string} */
  const listing = (lines, isCut, none) => {
    const bytes = Buffer.from(lines.join('\n'))
    const note = isCut || bytes.length > maxOutputBytes ? '[There is more. Ask for less to see it.]' : ''
    return joinLines(bytes.toString('utf8', 0, maxOutputBytes), note) || none
  }

  return {
    shell: tool(
      `Runs a shell command in a sandbox. Each command starts in the workspace, ${sandbox.cwd}.`,
      { command: text('The command.') },
      {},
      async ({ command }, signal) => {
        const limits = timeoutMs === undefined ? undefined : { timeoutMs }
        // An array would be run as it is, past the shell that the description promises.
        const result = await sandbox.exec(String(command), { signal, limits, keepBytes: maxOutputBytes })
        const length = result.stdoutBytes + result.stderrBytes
        const cut = result.truncated ? `[The output had ${length} bytes. Its middle is left out.]` : ''
        return joinLines(result.stdout, result.stderr, cut, explain(result), `[Exit status ${statusOf(result)}]`)
      },
    ),
    readFile: tool(
      'Reads a text file. Each line comes after its number and a tab.',
      { path: PATH },
      { startLine: integer('The first line is 1.'), lineCount: integer(`The default is ${DEFAULT_LINES}.`) },
      async ({ path, startLine = 1, lineCount = DEFAULT_LINES }, signal) => {
        const range = { startLine, endLine: startLine + lineCount }
        const content = await sandbox.readFile(path, { ...range, encoding: 'utf8', signal })
        if (content.includes('\0')) return `${path} is not a text file.`
        const lines = content === '' ? [] : content.replace(/\r?\n$/, '').split(/\r?\n/)
        const numbered = lines.slice(0, lineCount).map((line, index) => `${startLine + index}\t${line}`)
        return listing(numbered, lines.length > lineCount, '[No lines]')
      },
    ),
    writeFile: tool(
      'Creates or replaces a file, and makes the folders on the way.',
      { path: PATH, content: text('The whole text.') },
      {},
      ({ path, content }, signal) => sandbox.writeFile(path, content, { signal }).then(() => `Wrote ${path}.`),
    ),
    editFile: tool(
      'Replaces text in a file.',
      { path: PATH, old: text('The exact text, which must be there once.'), new: text('What takes its place.') },
      { all: flag('Replace every occurrence.') },
      async ({ path, old, new: replacement, all }, signal) => {
        const { replacements } = await sandbox.editFile(path, { old, new: replacement, all }, { signal })
        return `Replaced ${replacements} in ${path}.`
      },
    ),
    listDirectory: tool(
      'Lists a folder. Folders end in a slash.',
      {},
      { path: PATH },
      async ({ path = '.' }, signal) => {
        const entries = await sandbox.readdir(path, { signal })
        const names = entries.map(({ name, type }) => (type === 'directory' ? `${name}/` : name))
        return listing(names, false, '[Empty]')
      },
    ),
    glob: tool(
      'Finds files by their paths. It skips what git ignores.',
      { pattern: text('Such as src/**/*.ts') },
      {},
      async ({ pattern }, signal) => {
        const found = await sandbox.glob(pattern, { limit: MAX_RESULTS, signal })
        return listing(found, found.truncated, '[No files]')
      },
    ),
    grep: tool(
      'Finds lines in files, as path:line:text. It skips what git ignores.',
      { pattern: text("A regular expression, in ripgrep's syntax.") },
      { path: PATH, glob: text('Search only such files, as *.ts'), ignoreCase: flag('Match in any case.') },
      async ({ pattern, path, glob, ignoreCase }, signal) => {
        const found = await sandbox.grep(pattern, { path, glob, ignoreCase, limit: MAX_RESULTS, signal })
        const lines = found.map((match) => `${match.path}:${match.line}:${match.text}`)
        return listing(lines, found.truncated, '[No matches]')
      },
    ),
  }
}

/**
 * Its input is described by a Standard Schema, which needs no code of the framework. The sandbox checks each value.
 * @param {string} description
 * @param {Record<string, object>} required
 * @param {Record<string, object>} optional
 * @param {(input: any, signal?: AbortSignal) => Promise<string>} work
 * @returns {any}
 */
function tool(description, required, optional, work) {
  const properties = { ...required, ...optional }
  const schema = () => ({ type: 'object', properties, required: Object.keys(required), additionalProperties: false })
  /** @param {any} input */
  const validate = (input) => {
    // Some models give `null` for what they leave out.
    const value = Object.fromEntries(Object.entries(input ?? {}).filter(([, given]) => given !== null))
    const missing = Object.keys(required).filter((name) => !(name in value))
    return missing.length > 0 ? { issues: missing.map((name) => ({ message: `${name} is missing` })) } : { value }
  }
  return {
    description,
    inputSchema: {
      '~standard': { version: 1, vendor: 'cordon', validate, jsonSchema: { input: schema, output: schema } },
    },
    /** @type {(input: unknown, options: { abortSignal?: AbortSignal }) => Promise<string>} */
    execute: (input, { abortSignal }) =>
      work(input, abortSignal).catch((error) => (abortSignal?.aborted ? Promise.reject(error) : describeError(error))),
  }
}

module.exports = { createTools }
