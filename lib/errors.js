'use strict'
// srt's error classes. Cordon throws none of them; programs import them for `instanceof`.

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

module.exports = { LinuxSandboxProfileError, SandboxInitializeConflictError, WindowsSandboxError }
