'use strict'
// srt's Zod schemas, as far as programs use them. The addon's one parser gives the verdict.

const { encode } = require('./host.js')
const { loadNative } = require('./native.js')

/** @typedef {import('../index.js').SchemaIssue} Issue */

class ZodError extends Error {
  /** @param {Issue[]} issues */
  constructor(issues) {
    super(JSON.stringify(issues, null, 2))
    this.name = 'ZodError'
    this.issues = issues
    this.errors = issues
  }
}

/**
 * A copy of the plain data, with the caller's own functions and conditions still in it.
 * @param {any} value
 * @param {string} [key]
 * @returns {any}
 */
function copy(value, key) {
  if (Array.isArray(value)) return value.map((item) => copy(item))
  if (typeof value !== 'object' || value === null || key === 'ruleCallbacks' || key === 'when') return value
  return Object.fromEntries(Object.entries(value).map(([name, inner]) => [name, copy(inner, name)]))
}

/**
 * @param {string} section where in a whole configuration the value would be
 * @param {unknown} value
 * @returns {ReturnType<import('../index.js').Schema<any>['safeParse']>}
 */
function safeParse(section, value) {
  /** @type {{ issues: Issue[], stripped: (string | number)[][] }} */
  let verdict
  try {
    verdict = JSON.parse(loadNative().addon.judge(section, encode(value)))
  } catch (error) {
    verdict = { issues: [{ code: 'custom', path: [], message: /** @type {Error} */ (error).message }], stripped: [] }
  }
  if (verdict.issues.length > 0) return { success: false, error: new ZodError(verdict.issues) }
  const data = copy(value)
  for (const path of verdict.stripped)
    delete path.slice(0, -1).reduce((inner, step) => inner[step], data)[path[path.length - 1]]
  const git = { '': data.git, git: data }[section]
  if (git) git.safeDirectories ??= []
  return { success: true, data }
}

/**
 * @param {string} section
 * @param {unknown} value
 */
function parse(section, value) {
  const result = safeParse(section, value)
  if (!result.success) throw result.error
  return result.data
}

module.exports = { parse, safeParse }
