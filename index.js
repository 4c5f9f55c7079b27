'use strict'
// For `import`, Node reads the names from the text of this file, slowly, and of each that it seems to export again.
// So they are listed here, in a line that never runs. No native code is loaded until first use.
Object.assign(exports, require('./lib/api.js'))
// biome-ignore format: every character counts
// biome-ignore lint/suspicious/noAssignInExpressions: this is the form that Node looks for
0 && (module.exports = {
createSandbox, presets, probe, SandboxManager, SandboxViolationStore, getWslVersion, LinuxSandboxProfileError,
SandboxInitializeConflictError, WindowsSandboxError, SandboxRuntimeConfigSchema, NetworkConfigSchema,
FilesystemConfigSchema, CredentialsConfigSchema, CredentialFileConfigSchema, CredentialEnvVarConfigSchema,
AwsPairConfigSchema, Sigv4ConfigSchema, IgnoreViolationsConfigSchema, RipgrepConfigSchema, SeccompConfigSchema,
GitConfigSchema, WindowsConfigSchema, SrtWinConfigSchema, getDefaultWritePaths, realPathOf, writeRootsOf,
certThumbprint, generateCa, validateCaPair, hasNetworkRules, hostOfRulePath, isForWholeHost, judgeConnection,
mustBeRead, refusalOfRequest, rulesOnHost, verdictOnRequest, buildGitConfigEnv, checkWindowsDependenciesAsync,
checkWindowsSandboxStatus, checkWindowsSandboxStatusAsync, ensurePersistentWindowsCa, expandWindowsFsPaths,
forgetWindowsProfileRead, forgetWindowsProfileReadAsync, getSrtWinPath, getWindowsProfileReadStatus,
getWindowsProfileReadStatusAsync, getWindowsSandboxCaCert, getWindowsSandboxUserStatus,
getWindowsSandboxUserStatusAsync, getWindowsWfpStatus, getWindowsWfpStatusAsync, grantWindowsAcl,
grantWindowsProfileRead, installWindowsSandbox, installWindowsSandboxAsync, isUncPath, parseWindowsBinShell,
parseWindowsSandboxError, resolveSrtWin, restoreWindowsAcl, revokeWindowsAcl, revokeWindowsAclChecked,
stampWindowsAcl, uninstallWindowsSandbox, verifyWindowsWfpEgress, windowsInstallInstructions,
windowsProfileExclusionConflicts, windowsProfileGrantNotice, windowsProfileGrantSkipReason, windowsProfileReadEnv,
windowsStateDir, windowsTrustCa, windowsTrustCaAsync, DEFAULT_WINDOWS_PROXY_PORT_RANGE, SRT_WIN_DISPATCH_ARG1,
VENDORED_SRT_WIN_EXE, WINDOWS_ALLOW_LOOPBACK_EFFECT, WINDOWS_LOOPBACK_PROBE_PORT, WINDOWS_PROFILE_READ_ENV_VARS
})
