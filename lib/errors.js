'use strict'
// Cordon's errors, which are plain ones with a `code`, and srt's classes, which programs import for `instanceof`.

/**
 * @param {string} code
 * @param {string} message
 */
const failure = (code, message) => Object.assign(new Error(message), { code })

/**
 * A function that exists so that importing it works, and says why it does nothing more.
 * @param {string} name
 * @returns {(...given: unknown[]) => never}
 */
function unsupported(name, why = 'Cordon does not run on Windows') {
  return () => {
    throw failure('ERR_UNSUPPORTED', `${name} is unsupported: ${why}`)
  }
}

class SandboxInitializeConflictError extends Error {
  name = 'SandboxInitializeConflictError'
  /** @type {'initialize_conflict'} */
  code = 'initialize_conflict'

  constructor() {
    super('another call of initialize is under way, with a different configuration')
  }
}

class LinuxSandboxProfileError extends Error {
  name = 'LinuxSandboxProfileError'

  /**
   * @param {import('../index.js').LinuxSandboxProfileErrorCode} code
   * @param {string} message
   * @param {unknown} [cause]
   */
  constructor(code, message, cause) {
    super(message, cause === undefined ? undefined : { cause })
    this.code = code
  }
}

class WindowsSandboxError extends Error {
  name = 'WindowsSandboxError'

  /**
   * @param {string} code
   * @param {string} message
   * @param {string} [subcommand]
   */
  constructor(code, message, subcommand) {
    super(message)
    this.code = code
    this.subcommand = subcommand
  }
}

module.exports = { failure, unsupported, LinuxSandboxProfileError, SandboxInitializeConflictError, WindowsSandboxError }
