'use strict'
// All that the package exports. What few programs use is loaded when it is first called.

const { LinuxSandboxProfileError, SandboxInitializeConflictError, WindowsSandboxError } = require('./errors.js')

/**
 * @param {() => any} load
 * @param {string[]} names
 */
function lazily(load, names) {
  return Object.fromEntries(names.map((name) => [name, (/** @type {unknown[]} */ ...given) => load()[name](...given)]))
}

module.exports = {
  SandboxManager: require('./manager.js').SandboxManager,
  SandboxViolationStore: require('./violation-store.js').SandboxViolationStore,
  getWslVersion: require('./native.js').getWslVersion,
  LinuxSandboxProfileError,
  SandboxInitializeConflictError,
  WindowsSandboxError,
  ...require('./create.js'),
  ...require('./schemas.js'),
  ...require('./windows.js'),
  ...lazily(() => require('./srt-paths.js'), ['getDefaultWritePaths', 'realPathOf', 'writeRootsOf']),
  ...lazily(() => require('./ca.js'), ['certThumbprint', 'generateCa', 'validateCaPair']),
  ...lazily(
    () => require('./rules.js'),
    [
      'hasNetworkRules',
      'hostOfRulePath',
      'isForWholeHost',
      'judgeConnection',
      'mustBeRead',
      'refusalOfRequest',
      'rulesOnHost',
      'verdictOnRequest',
    ],
  ),
}
