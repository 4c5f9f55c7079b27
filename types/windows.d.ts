// srt's exports for Windows, where Cordon does not run. They are here so that a program with a branch for Windows
// still compiles and loads.

/** The shapes are left open: Cordon neither makes nor reads such a value. */
// biome-ignore lint/suspicious/noExplicitAny: whatever a program does with srt's type must compile
type Unchecked = any

/** Throws an error whose `code` is `ERR_UNSUPPORTED`. */
type Unsupported = (...given: Unchecked[]) => Unchecked

export class WindowsSandboxError extends Error {
  constructor(code: WindowsSandboxErrorCode, message: string, subcommand?: string)
  readonly code: WindowsSandboxErrorCode
  readonly subcommand?: string
}

export const buildGitConfigEnv: Unsupported
export const checkWindowsDependenciesAsync: Unsupported
export const checkWindowsSandboxStatus: Unsupported
export const checkWindowsSandboxStatusAsync: Unsupported
export const ensurePersistentWindowsCa: Unsupported
export const expandWindowsFsPaths: Unsupported
export const forgetWindowsProfileRead: Unsupported
export const forgetWindowsProfileReadAsync: Unsupported
export const getSrtWinPath: Unsupported
export const getWindowsProfileReadStatus: Unsupported
export const getWindowsProfileReadStatusAsync: Unsupported
export const getWindowsSandboxCaCert: Unsupported
export const getWindowsSandboxUserStatus: Unsupported
export const getWindowsSandboxUserStatusAsync: Unsupported
export const getWindowsWfpStatus: Unsupported
export const getWindowsWfpStatusAsync: Unsupported
export const grantWindowsAcl: Unsupported
export const grantWindowsProfileRead: Unsupported
export const installWindowsSandbox: Unsupported
export const installWindowsSandboxAsync: Unsupported
export const isUncPath: Unsupported
export const parseWindowsBinShell: Unsupported
export const parseWindowsSandboxError: Unsupported
export const resolveSrtWin: Unsupported
export const restoreWindowsAcl: Unsupported
export const revokeWindowsAcl: Unsupported
export const revokeWindowsAclChecked: Unsupported
export const stampWindowsAcl: Unsupported
export const uninstallWindowsSandbox: Unsupported
export const verifyWindowsWfpEgress: Unsupported
export const windowsInstallInstructions: Unsupported
export const windowsProfileExclusionConflicts: Unsupported
export const windowsProfileGrantNotice: Unsupported
export const windowsProfileGrantSkipReason: Unsupported
export const windowsProfileReadEnv: Unsupported
export const windowsStateDir: Unsupported
export const windowsTrustCa: Unsupported
export const windowsTrustCaAsync: Unsupported

export const DEFAULT_WINDOWS_PROXY_PORT_RANGE: readonly [number, number]
export const SRT_WIN_DISPATCH_ARG1: '--srt-win'
export const VENDORED_SRT_WIN_EXE: string
export const WINDOWS_ALLOW_LOOPBACK_EFFECT: string
export const WINDOWS_LOOPBACK_PROBE_PORT: 1
export const WINDOWS_PROFILE_READ_ENV_VARS: readonly string[]

export type CheckDependenciesOptions = Unchecked
export type MappedDriveCwdError = Unchecked
export type MxcProbeOutput = Unchecked
export type MxcProcessHandle = Unchecked
export type MxcRequest = Unchecked
export type MxcSdk = Unchecked
export type MxcUiCapabilities = Unchecked
export type SandboxInitializeOptions = Unchecked
export type SandboxedProcess = Unchecked
export type SeclogonDisabledError = Unchecked
export type SpawnSandboxedOptions = Unchecked
export type SrtWinSpawn = Unchecked
export type WindowsAclAceOutcome = Unchecked
export type WindowsAclGrantOptions = Unchecked
export type WindowsAclRevokeResult = Unchecked
export type WindowsAclStampOptions = Unchecked
export type WindowsBackendSelection = Unchecked
export type WindowsBinShell = Unchecked
export type WindowsInstallOptions = Unchecked
export type WindowsInstallProfileGrant = Unchecked
export type WindowsInstallResult = Unchecked
export type WindowsPersistentCa = Unchecked
export type WindowsProfileExclusionConflict = Unchecked
export type WindowsProfileForgetResult = Unchecked
export type WindowsProfileGrantItem = Unchecked
export type WindowsProfileGrantOptions = Unchecked
export type WindowsProfileGrantPath = Unchecked
export type WindowsProfileGrantResult = Unchecked
export type WindowsProfileGrantState = string
export type WindowsProfileGrantStatus = Unchecked
export type WindowsProfileReadWarning = Unchecked
export type WindowsSandboxErrorCode = string
export type WindowsSandboxStatus = Unchecked
export type WindowsSandboxUserStatus = Unchecked
export type WindowsSeclogonState = string
export type WindowsWfpProbeOutcome = string
export type WindowsWfpResidual = string
export type WindowsWfpStatus = string
export type WindowsWfpStatusResult = Unchecked
export type WindowsWfpVerifyResult = Unchecked
