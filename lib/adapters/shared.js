'use strict'
// What the adapters share: how a command's end, and what it was refused, are told to a model.

const { constants } = require('node:os')
const { extname } = require('node:path')
const { failure } = require('../errors.js')

/** @typedef {import('../../index.js').Violation} Violation */
/** @typedef {import('../../index.js').Exit} Exit */

/** A model learns nothing from the hundredth refusal. */
const MAX_LISTED = 20

/** @type {Record<string, string>} */
const ACTIONS = { read: 'reading', write: 'writing', connect: 'connecting to', unixSocket: 'connecting to' }

/** The kinds of file that models take as they are, by extension. @type {Record<string, string>} */
const MEDIA_TYPES = {
  '.png': 'image/png',
  '.jpg': 'image/jpeg',
  '.jpeg': 'image/jpeg',
  '.gif': 'image/gif',
  '.webp': 'image/webp',
  '.mp3': 'audio/mpeg',
  '.wav': 'audio/wav',
  '.mp4': 'video/mp4',
  '.webm': 'video/webm',
  '.pdf': 'application/pdf',
}

/**
 * `undefined` for a file to be read as text.
 * @param {string} path
 * @returns {string | undefined}
 */
const mediaTypeOf = (path) => MEDIA_TYPES[extname(path).toLowerCase()]

/**
 * Lines that say what the sandbox refused and why, and what ended the command if that was not its own doing.
 * @param {{ violations: Violation[], limit?: Exit['limit'], failure?: string }} exit
 */
function explain({ violations, limit, failure }) {
  const refused = violations.filter(({ blocked }) => blocked)
  const lines = refused.slice(0, MAX_LISTED).map(({ kind, method, target, reason }) => {
    // The command chose the target, so it is quoted and cannot pass for a line of its own.
    return `The sandbox refused ${ACTIONS[kind] ?? method ?? `the ${kind}`} ${JSON.stringify(target)}: ${reason}.`
  })
  if (refused.length > MAX_LISTED) lines.push(`The sandbox refused ${refused.length - MAX_LISTED} more.`)
  if (limit) lines.push(`The sandbox ended the command at its limit ${limit}.`)
  if (failure) lines.push(`The command did not start: ${failure}.`)
  return lines.join('\n')
}

/**
 * Joins texts so that each starts on a new line.
 * @param {string[]} parts
 */
const joinLines = (...parts) =>
  parts.filter(Boolean).reduce((all, part) => (all === '' || all.endsWith('\n') ? all + part : `${all}\n${part}`), '')

/**
 * The status that a shell would give.
 * @param {Exit} exit
 */
const statusOf = ({ exitCode, signal }) => exitCode ?? 128 + (signal ? (constants.signals[signal] ?? 0) : 0)

/** @param {unknown} error */
const codeOf = (error) => /** @type {NodeJS.ErrnoException} */ (error)?.code

/**
 * What a model is told of a tool's failure.
 * @param {unknown} error
 */
function describeError(error) {
  const { message } = /** @type {Error} */ (error)
  return codeOf(error) === 'ERR_REFUSED' ? `The sandbox refused this: ${message}` : message
}

/**
 * Resolves to `null` where the path does not exist.
 * @template T
 * @param {Promise<T>} attempt
 */
const orNull = (attempt) =>
  attempt.catch((error) => (['ENOENT', 'ENOTDIR'].includes(error?.code) ? null : Promise.reject(error)))

/**
 * Refuses a first argument that is no sandbox, such as the promise of one.
 * @param {import('../../index.js').Sandbox} sandbox
 */
function checkSandbox(sandbox) {
  if (typeof sandbox?.exec === 'function') return sandbox
  throw failure('ERR_POLICY', 'sandbox: expected what createSandbox resolves to')
}

module.exports = { checkSandbox, codeOf, describeError, explain, joinLines, mediaTypeOf, orNull, statusOf }
