'use strict'
// srt's error classes. Cordon throws none of them; programs import them for `instanceof`.

class SandboxInitializeConflictError extends Error {
  name = 'SandboxInitializeConflictError'
  code = 'initialize_conflict'

  constructor() {
    super('another call of initialize is under way, with a different configuration')
  }
}

class CodedError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   * @param {unknown} [cause]
   */
  constructor(code, message, cause) {
    super(message, cause === undefined ? undefined : { cause })
    this.code = code
  }
}

class LinuxSandboxProfileError extends CodedError {
  name = 'LinuxSandboxProfileError'
}

class WindowsSandboxError extends CodedError {
  name = 'WindowsSandboxError'
}

module.exports = { LinuxSandboxProfileError, SandboxInitializeConflictError, WindowsSandboxError }
