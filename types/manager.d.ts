// srt's SandboxManager, and the helpers around it.

import type { FilesystemPathEntry } from './policy.js'
import type { MitmCA } from './requests.js'
import type { SandboxRuntimeConfig } from './schemas.js'
import type {
  CheckDependenciesOptions,
  SandboxedProcess,
  SandboxInitializeOptions,
  SpawnSandboxedOptions,
  WindowsBackendSelection,
  WindowsBinShell,
  WindowsProfileGrantResult,
  WindowsProfileReadWarning,
} from './windows.js'

/** One policy for the whole process. For a sandbox for each agent, use `createSandbox`. */
export const SandboxManager: ISandboxManager

export interface ISandboxManager {
  /**
   * Sets the policy. Until `reset`, another call keeps the first one. What only looks wrong gets a process warning.
   * @param ask decides the hosts that no list names
   * @param enableLogMonitor also puts refused file operations in the violation store
   */
  initialize(
    config: SandboxRuntimeConfig,
    ask?: SandboxAskCallback,
    enableLogMonitor?: boolean,
    options?: SandboxInitializeOptions,
  ): Promise<void>
  /** Replaces the policy. Network rules reach running commands; file rules, those wrapped from now on. */
  updateConfig(config: SandboxRuntimeConfig): void
  /** Closes the proxy. A command that was wrapped earlier still runs confined, with no network. */
  reset(): Promise<void>
  /** Does nothing: each command cleans up after itself. */
  cleanupAfterCommand(): void

  /**
   * A shell command that runs `command` in the sandbox, for as long as this process lives.
   * @param customConfig keys that replace the policy's, for this command alone
   */
  wrapWithSandbox(
    command: string,
    binShell?: string,
    customConfig?: Partial<SandboxRuntimeConfig>,
    abortSignal?: AbortSignal,
    options?: WrapWithSandboxOptions,
  ): Promise<string>
  /** The same, to be started with no shell around it. */
  wrapWithSandboxArgv(
    command: string,
    binShell?: string | WindowsBinShell,
    customConfig?: Partial<SandboxRuntimeConfig>,
    abortSignal?: AbortSignal,
    cwd?: string,
    options?: WrapWithSandboxOptions,
  ): Promise<{ argv: string[]; env: NodeJS.ProcessEnv }>
  /** Allows more hosts to the command that is wrapped with this id, which must have 22 characters or more. */
  registerCommandNetworkLists(commandId: string, lists: { allowedDomains?: string[] }): void
  unregisterCommandNetworkLists(commandId: string): void
  /** Says that an ask callback may answer `{ allow: false, reason }`. */
  readonly askCallbackDenyReason: true

  getSandboxViolationStore(): SandboxViolationStore
  /** Adds what was refused to `stderr`. `command` is the `commandId` if the command was given one. */
  annotateStderrWithSandboxFailures(command: string, stderr: string): string

  isSupportedPlatform(): boolean
  isSandboxingEnabled(): boolean
  /** Cordon needs no other program, so this reports on the kernel. */
  checkDependencies(
    ripgrep?: { command: string; args?: string[] },
    options?: CheckDependenciesOptions,
  ): SandboxDependencyCheck
  checkDependenciesAsync(
    ripgrep?: { command: string; args?: string[] },
    options?: CheckDependenciesOptions,
  ): Promise<SandboxDependencyCheck>
  waitForNetworkInitialization(): Promise<boolean>

  /** The very object that was given. */
  getConfig(): SandboxRuntimeConfig | undefined
  getFsReadConfig(): FsReadRestrictionConfig
  getFsWriteConfig(): FsWriteRestrictionConfig
  getNetworkRestrictionConfig(): NetworkRestrictionConfig
  getAllowUnixSockets(): string[] | undefined
  getAllowLocalBinding(): boolean | undefined
  getAllowMachLookup(): string[] | undefined
  getIgnoreViolations(): Record<string, string[]> | undefined
  getEnableWeakerNestedSandbox(): boolean | undefined
  /** The first call opens a proxy on the host's loopback, whose password is `getProxyAuthToken()`. */
  getProxyPort(): number | undefined
  getSocksProxyPort(): number | undefined
  getProxyAuthToken(): string | undefined
  getMitmCA(): MitmCA | undefined
  /** Always `undefined`: Cordon has no relay. */
  getLinuxHttpSocketPath(): string | undefined
  /** Always `undefined`: Cordon has no relay. */
  getLinuxSocksSocketPath(): string | undefined
  /** Always empty: Cordon enforces patterns on Linux. */
  getLinuxGlobPatternWarnings(): string[]

  /** Throws: srt's inner objects are not offered. */
  getSentinelRegistry(): never
  /** Throws: srt's inner objects are not offered. */
  getAwsPairRegistry(): never
  /** Throws: srt's inner objects are not offered. */
  getMaskedFileStore(): never
  /** Rejects: it is for Windows. */
  spawnSandboxed?(command: string, options?: SpawnSandboxedOptions): Promise<SandboxedProcess>
  getWindowsBackend?(): WindowsBackendSelection | undefined
  getWindowsProfileRead(): 'granted' | 'absent' | undefined
  getWindowsProfileReadWarnings(): WindowsProfileReadWarning[]
  getWindowsProfileReadRefresh(): WindowsProfileGrantResult | undefined
}

export interface WrapWithSandboxOptions {
  /** What the command's violations are filed under, in place of its text. The first 100 characters count. */
  commandId?: string
  /** The text that violations show and `ignoreViolations` matches, in place of the wrapped one. */
  commandText?: string
}

/** Only `true` allows. */
export type SandboxAskCallback = (host: NetworkHostPattern) => Promise<boolean | { allow: false; reason: string }>

export interface NetworkHostPattern {
  host: string
  port: number | undefined
}

export interface SandboxDependencyCheck {
  /** Why nothing can be confined here. */
  errors: string[]
  /** What is weaker here. */
  warnings: string[]
  reinstallRequired?: string
  loopbackMismatch?: string
}

/** Holds the latest 100 violations. */
export class SandboxViolationStore {
  addViolation(violation: SandboxViolationEvent): void
  getViolations(limit?: number): SandboxViolationEvent[]
  /** By `commandId`, or by the text of a command that has none. */
  getViolationsForCommand(command: string): SandboxViolationEvent[]
  getCount(): number
  /** Counts those that were dropped or cleared too. */
  getTotalCount(): number
  clear(): void
  /** Calls `listener` now and after each change, and returns what stops that. */
  subscribe(listener: (violations: SandboxViolationEvent[]) => void): () => void
}

export interface SandboxViolationEvent {
  line: string
  command?: string
  encodedCommand?: string
  timestamp: Date
}

export interface FsReadRestrictionConfig {
  denyOnly: string[]
  allowWithinDeny?: string[]
  literalDenyOnly?: string[]
  literalAllowWithinDeny?: string[]
  credentialDenyOnly?: string[]
  ownAllowWithinDeny?: string[]
  unlistableDenyDirs?: string[]
}

export interface FsWriteRestrictionConfig {
  allowOnly: string[]
  denyWithinAllow: string[]
  literalAllowOnly?: string[]
  literalDenyWithinAllow?: string[]
  allowByDefault?: true
}

export interface NetworkRestrictionConfig {
  allowedHosts?: string[]
  deniedHosts?: string[]
}

export interface CredentialRestrictionConfig {
  denyReadPaths: string[]
  degradeToDenyPaths: string[]
  unsetEnvVars: string[]
  setEnvVars: Record<string, string>
  maskedFileBinds: { realPath: string; fakePath: string }[]
  maskedFileStoreDir: string | undefined
}

/** What srt lets every command write, less the log folders that `readRules` hide. */
export function getDefaultWritePaths(readRules?: {
  denyRead: readonly FilesystemPathEntry[]
  allowRead?: readonly FilesystemPathEntry[]
}): string[]

/** The writable paths of `getFsWriteConfig()`, in both forms. */
export function writeRootsOf(config: Pick<FsWriteRestrictionConfig, 'allowOnly' | 'literalAllowOnly'>): string[]

export function realPathOf(path: string): string

/** `undefined` outside the Windows Subsystem for Linux. */
export function getWslVersion(): string | undefined

export type Platform = 'macos' | 'linux' | 'windows' | 'unknown'

/** For `instanceof`: Cordon never throws it. */
export class SandboxInitializeConflictError extends Error {
  constructor()
  readonly code: 'initialize_conflict'
}

/** For `instanceof`: Cordon never throws it. */
export class LinuxSandboxProfileError extends Error {
  constructor(code: LinuxSandboxProfileErrorCode, message: string, cause?: unknown)
  readonly code: LinuxSandboxProfileErrorCode
  readonly cause?: unknown
}

export type LinuxSandboxProfileErrorCode =
  'too_many_arguments' | 'nul_in_path' | 'args_file_unavailable' | 'command_too_long'
