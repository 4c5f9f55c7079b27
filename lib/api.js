'use strict'
// All that the package exports. Each file adds to every host's start, so what few use is loaded when first called.

const { SandboxManager, SandboxViolationStore, unsupported } = require('./manager.js')

const WINDOWS_FUNCTIONS = `
  buildGitConfigEnv checkWindowsDependenciesAsync checkWindowsSandboxStatus checkWindowsSandboxStatusAsync
  ensurePersistentWindowsCa expandWindowsFsPaths forgetWindowsProfileRead forgetWindowsProfileReadAsync getSrtWinPath
  getWindowsProfileReadStatus getWindowsProfileReadStatusAsync getWindowsSandboxCaCert getWindowsSandboxUserStatus
  getWindowsSandboxUserStatusAsync getWindowsWfpStatus getWindowsWfpStatusAsync grantWindowsAcl
  grantWindowsProfileRead installWindowsSandbox installWindowsSandboxAsync isUncPath parseWindowsBinShell
  parseWindowsSandboxError resolveSrtWin restoreWindowsAcl revokeWindowsAcl revokeWindowsAclChecked stampWindowsAcl
  uninstallWindowsSandbox verifyWindowsWfpEgress windowsInstallInstructions windowsProfileExclusionConflicts
  windowsProfileGrantNotice windowsProfileGrantSkipReason windowsProfileReadEnv windowsStateDir windowsTrustCa
  windowsTrustCaAsync`
  .trim()
  .split(/\s+/)

// Programs import srt's errors for `instanceof`. Cordon throws none of them.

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

/**
 * @param {() => any} load
 * @param {string[]} names
 */
function lazily(load, names) {
  return Object.fromEntries(names.map((name) => [name, (/** @type {unknown[]} */ ...given) => load()[name](...given)]))
}

/**
 * @param {string} section
 * @returns {import('../index.js').Schema<any>}
 */
function schemaFor(section) {
  const parse = (/** @type {unknown} */ value) => require('./schemas.js').parse(section, value)
  const safeParse = (/** @type {unknown} */ value) => require('./schemas.js').safeParse(section, value)
  return {
    parse,
    safeParse,
    parseAsync: async (value) => parse(value),
    safeParseAsync: async (value) => safeParse(value),
  }
}

module.exports = {
  SandboxManager,
  SandboxViolationStore,
  ...lazily(() => require('./native.js'), ['getWslVersion']),
  LinuxSandboxProfileError,
  SandboxInitializeConflictError,
  WindowsSandboxError,
  presets: Object.freeze({
    get default() {
      return require('./create.js').presets.default
    },
    get coding() {
      return require('./create.js').presets.coding
    },
    get strict() {
      return require('./create.js').presets.strict
    },
  }),
  ...lazily(() => require('./create.js'), ['createSandbox', 'probe']),
  SandboxRuntimeConfigSchema: schemaFor(''),
  NetworkConfigSchema: schemaFor('network'),
  FilesystemConfigSchema: schemaFor('filesystem'),
  CredentialsConfigSchema: schemaFor('credentials'),
  CredentialFileConfigSchema: schemaFor('credentials.files.0'),
  CredentialEnvVarConfigSchema: schemaFor('credentials.envVars.0'),
  AwsPairConfigSchema: schemaFor('credentials.awsPairs.0'),
  Sigv4ConfigSchema: schemaFor('credentials.sigv4'),
  IgnoreViolationsConfigSchema: schemaFor('ignoreViolations'),
  RipgrepConfigSchema: schemaFor('ripgrep'),
  SeccompConfigSchema: schemaFor('seccomp'),
  GitConfigSchema: schemaFor('git'),
  WindowsConfigSchema: schemaFor('windows'),
  SrtWinConfigSchema: schemaFor('windows.srtWin'),
  ...Object.fromEntries(WINDOWS_FUNCTIONS.map((name) => [name, unsupported(name)])),
  DEFAULT_WINDOWS_PROXY_PORT_RANGE: [60080, 60089],
  SRT_WIN_DISPATCH_ARG1: '--srt-win',
  VENDORED_SRT_WIN_EXE: '',
  WINDOWS_ALLOW_LOOPBACK_EFFECT: '',
  WINDOWS_LOOPBACK_PROBE_PORT: 1,
  WINDOWS_PROFILE_READ_ENV_VARS: /** @type {string[]} */ ([]),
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
