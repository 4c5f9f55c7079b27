'use strict'
// srt's SandboxManager, with its store of recent violations.

// Loaded on first use, so that a program which only imports the package does not pay for them.
const errors = () => require('./errors.js')
const host = () => require('./host.js')
const addon = () => require('./native.js').loadNative().addon

/** @typedef {import('../index.js').ISandboxManager} Manager */
/** @typedef {import('../index.js').SandboxRuntimeConfig} Config */
/** @typedef {import('../index.js').SandboxViolationEvent} Stored */

const STORE_CAPACITY = 100
const KEY_LENGTH = 100

/**
 * What a command's id, or its text, is filed under.
 * @param {string} command
 */
const keyOf = (command) => Buffer.from(command.slice(0, KEY_LENGTH)).toString('base64')

class SandboxViolationStore {
  /** @type {Stored[]} */
  #recent = []
  #total = 0
  /** @type {Set<(violations: Stored[]) => void>} */
  #listeners = new Set()
  #catchUp

  /** @param {() => void} [catchUp] brings in what has been reported and not yet delivered */
  constructor(catchUp = () => {}) {
    this.#catchUp = catchUp
  }

  /** @param {Stored} violation */
  addViolation(violation) {
    const line = addon().cleanText(violation.line)
    this.#recent = [...this.#recent.slice(1 - STORE_CAPACITY), { ...violation, line }]
    this.#total++
    this.#announce()
  }

  /** @param {number} [limit] */
  getViolations(limit) {
    this.#catchUp()
    return this.#recent.slice(limit === undefined ? 0 : -limit)
  }

  getCount() {
    return this.getViolations().length
  }

  getTotalCount() {
    this.#catchUp()
    return this.#total
  }

  /** @param {string} command */
  getViolationsForCommand(command) {
    const key = keyOf(command)
    return this.getViolations().filter((violation) => violation.encodedCommand === key)
  }

  clear() {
    this.#catchUp()
    this.#recent = []
    this.#announce()
  }

  /** @param {(violations: Stored[]) => void} listener */
  subscribe(listener) {
    const present = this.getViolations()
    this.#listeners.add(listener)
    listener(present)
    return () => void this.#listeners.delete(listener)
  }

  #announce() {
    for (const listener of this.#listeners) errors().shield(() => listener([...this.#recent]))
  }
}

const store = new SandboxViolationStore(() => host().deliver())
/** @type {import('./addon').Manager | undefined} */
let native
/** The very object that was given. As in srt, it outlasts `reset`. @type {Config | undefined} */
let config
/** @type {import('../index.js').SandboxAskCallback | undefined} */
let ask
/** @type {number | null} */
let listeningTo = null

/** @returns {import('./addon').Manager} */
function getNative() {
  native ??= new (addon().Manager)(host().getHost())
  return native
}

/** @type {import('./host.js').Receiver} */
const receiver = {
  onEvent({ stored, fields: { commandId, time } }) {
    if (stored) store.addViolation({ ...stored, encodedCommand: keyOf(commandId), timestamp: new Date(time) })
  },
  onQuestion: async ({ host: about }) => about && host().toAnswer(await ask?.({ host: about.host, port: about.port })),
}

/**
 * Follows any call that may have opened another sandbox.
 * @param {string[]} warnings
 */
function settle(warnings) {
  const id = getNative().id()
  if (id !== listeningTo) {
    host().deliver()
    if (listeningTo !== null) host().receivers.delete(listeningTo)
    if (id !== null) host().receivers.set(id, receiver)
    listeningTo = id
  }
  for (const warning of warnings) errors().warn(warning)
}

/** @type {(...given: Parameters<Manager['wrapWithSandbox']>) => string[]} */
function wrap(command, binShell, customConfig, abortSignal, options) {
  abortSignal?.throwIfAborted()
  if (typeof command !== 'string') throw errors().failure('ERR_POLICY', 'command: expected a string')
  const { commandId, commandText } = options ?? {}
  const own = {
    commandId: typeof commandId === 'string' ? commandId : undefined,
    commandText: typeof commandText === 'string' ? commandText.slice(0, 4096) : undefined,
    env: maskedNow(customConfig?.credentials ?? config?.credentials),
  }
  const custom = customConfig ? { config: customConfig, cwd: process.cwd() } : undefined
  const { argv, warnings } = getNative().wrap(command, binShell, own, custom, config ? undefined : host().origin())
  settle(warnings)
  return argv
}

/**
 * As in srt, a masked variable has the value that it had when the command was wrapped.
 * @param {Config['credentials']} credentials
 */
function maskedNow(credentials) {
  const listed = credentials?.envVars?.[Symbol.iterator] ? [...credentials.envVars] : []
  return Object.fromEntries(listed.filter((it) => it?.mode === 'mask').map(({ name }) => [name, process.env[name]]))
}

/**
 * A function that exists so that importing it works, and says why it does nothing more.
 * @param {string} name
 * @returns {(...given: unknown[]) => never}
 */
function unsupported(name, why = 'Cordon does not run on Windows') {
  return () => {
    throw errors().failure('ERR_UNSUPPORTED', `${name} is unsupported: ${why}`)
  }
}

/** @returns {[port: number, password: string] | null} */
const hostProxy = () => native?.hostProxy() ?? null

/**
 * A plain object, since programs patch it in their tests.
 * @type {Manager}
 */
const SandboxManager = {
  async initialize(runtimeConfig, sandboxAskCallback, enableLogMonitor) {
    const isFirst = !getNative().isInitialized()
    const asks = typeof sandboxAskCallback === 'function'
    const warnings = getNative().initialize(runtimeConfig, host().origin(), asks, Boolean(enableLogMonitor))
    if (isFirst) [config, ask] = [runtimeConfig, sandboxAskCallback]
    settle(warnings)
  },
  updateConfig(newConfig) {
    const warnings = getNative().update(newConfig, host().origin())
    config = newConfig
    settle(warnings)
  },
  async reset() {
    if (!native) return
    native.reset()
    settle([])
  },
  cleanupAfterCommand() {},

  isSupportedPlatform() {
    try {
      return Boolean(addon())
    } catch {
      return false
    }
  },
  isSandboxingEnabled: () => config !== undefined,
  checkDependencies() {
    try {
      return getNative().checkDependencies()
    } catch (error) {
      return { errors: [/** @type {Error} */ (error).message], warnings: [] }
    }
  },
  checkDependenciesAsync: async () => SandboxManager.checkDependencies(),
  waitForNetworkInitialization: async () => native?.isInitialized() ?? false,

  async wrapWithSandbox(command, binShell, customConfig, abortSignal, options) {
    return addon().quote(wrap(command, binShell, customConfig, abortSignal, options))
  },
  async wrapWithSandboxArgv(command, binShell, customConfig, abortSignal, _cwd, options) {
    if (binShell && typeof binShell !== 'string')
      throw errors().failure('ERR_UNSUPPORTED', 'binShell as an object is for Windows only')
    return { argv: wrap(command, binShell, customConfig, abortSignal, options), env: process.env }
  },
  registerCommandNetworkLists(commandId, lists) {
    const { expect, OBJECT } = require('./options.js')
    expect('lists', lists ?? {}, OBJECT)
    const allowed = lists?.allowedDomains ?? []
    if (!Array.isArray(allowed) || allowed.some((entry) => typeof entry !== 'string')) {
      throw errors().failure('ERR_POLICY', 'allowedDomains: expected a list of strings')
    }
    getNative().registerList(typeof commandId === 'string' ? commandId : '', allowed)
  },
  unregisterCommandNetworkLists(commandId) {
    if (typeof commandId === 'string') native?.unregisterList(commandId)
  },
  askCallbackDenyReason: true,

  getSandboxViolationStore: () => store,
  annotateStderrWithSandboxFailures(command, stderr) {
    const lines = store.getViolationsForCommand(command).map((violation) => violation.line)
    return lines.length === 0 ? stderr : [stderr, '<sandbox_violations>', ...lines, '</sandbox_violations>'].join('\n')
  },

  getConfig: () => config,
  getFsReadConfig: () => require('./srt-paths.js').readConfigOf(config, () => getNative().fileLists()),
  getFsWriteConfig: () => require('./srt-paths.js').writeConfigOf(config),
  getNetworkRestrictionConfig() {
    if (!config) return {}
    const { allowedDomains, deniedDomains } = config.network ?? { allowedDomains: [] }
    return { allowedHosts: allowedDomains, ...(deniedDomains?.length ? { deniedHosts: deniedDomains } : {}) }
  },
  getAllowUnixSockets: () => config?.network?.allowUnixSockets,
  getAllowLocalBinding: () => config?.network?.allowLocalBinding,
  getAllowMachLookup: () => config?.network?.allowMachLookup,
  getIgnoreViolations: () => config?.ignoreViolations,
  getEnableWeakerNestedSandbox: () => config?.enableWeakerNestedSandbox,
  getProxyPort: () => (native?.isInitialized() ? (config?.network?.httpProxyPort ?? hostProxy()?.[0]) : undefined),
  getSocksProxyPort: () =>
    native?.isInitialized() ? (config?.network?.socksProxyPort ?? hostProxy()?.[0]) : undefined,
  getProxyAuthToken: () => hostProxy()?.[1],
  getLinuxHttpSocketPath: () => undefined,
  getLinuxSocksSocketPath: () => undefined,
  // Write patterns are enforced, so there is nothing to warn of.
  getLinuxGlobPatternWarnings: () => [],
  getMitmCA: () => native?.authority() ?? undefined,

  getSentinelRegistry: unsupported('getSentinelRegistry', "srt's inner objects are not offered"),
  getAwsPairRegistry: unsupported('getAwsPairRegistry', "srt's inner objects are not offered"),
  getMaskedFileStore: unsupported('getMaskedFileStore', "srt's inner objects are not offered"),
  spawnSandboxed: async () => unsupported('spawnSandboxed')(),
  getWindowsBackend: () => undefined,
  getWindowsProfileRead: () => undefined,
  getWindowsProfileReadWarnings: () => [],
  getWindowsProfileReadRefresh: () => undefined,
}

module.exports = { SandboxManager, SandboxViolationStore, unsupported }
