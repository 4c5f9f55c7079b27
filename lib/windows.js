'use strict'
// srt's exports for Windows.

const { unsupported } = require('./errors.js')

exports.buildGitConfigEnv = unsupported('buildGitConfigEnv')
exports.checkWindowsDependenciesAsync = unsupported('checkWindowsDependenciesAsync')
exports.checkWindowsSandboxStatus = unsupported('checkWindowsSandboxStatus')
exports.checkWindowsSandboxStatusAsync = unsupported('checkWindowsSandboxStatusAsync')
exports.ensurePersistentWindowsCa = unsupported('ensurePersistentWindowsCa')
exports.expandWindowsFsPaths = unsupported('expandWindowsFsPaths')
exports.forgetWindowsProfileRead = unsupported('forgetWindowsProfileRead')
exports.forgetWindowsProfileReadAsync = unsupported('forgetWindowsProfileReadAsync')
exports.getSrtWinPath = unsupported('getSrtWinPath')
exports.getWindowsProfileReadStatus = unsupported('getWindowsProfileReadStatus')
exports.getWindowsProfileReadStatusAsync = unsupported('getWindowsProfileReadStatusAsync')
exports.getWindowsSandboxCaCert = unsupported('getWindowsSandboxCaCert')
exports.getWindowsSandboxUserStatus = unsupported('getWindowsSandboxUserStatus')
exports.getWindowsSandboxUserStatusAsync = unsupported('getWindowsSandboxUserStatusAsync')
exports.getWindowsWfpStatus = unsupported('getWindowsWfpStatus')
exports.getWindowsWfpStatusAsync = unsupported('getWindowsWfpStatusAsync')
exports.grantWindowsAcl = unsupported('grantWindowsAcl')
exports.grantWindowsProfileRead = unsupported('grantWindowsProfileRead')
exports.installWindowsSandbox = unsupported('installWindowsSandbox')
exports.installWindowsSandboxAsync = unsupported('installWindowsSandboxAsync')
exports.isUncPath = unsupported('isUncPath')
exports.parseWindowsBinShell = unsupported('parseWindowsBinShell')
exports.parseWindowsSandboxError = unsupported('parseWindowsSandboxError')
exports.resolveSrtWin = unsupported('resolveSrtWin')
exports.restoreWindowsAcl = unsupported('restoreWindowsAcl')
exports.revokeWindowsAcl = unsupported('revokeWindowsAcl')
exports.revokeWindowsAclChecked = unsupported('revokeWindowsAclChecked')
exports.stampWindowsAcl = unsupported('stampWindowsAcl')
exports.uninstallWindowsSandbox = unsupported('uninstallWindowsSandbox')
exports.verifyWindowsWfpEgress = unsupported('verifyWindowsWfpEgress')
exports.windowsInstallInstructions = unsupported('windowsInstallInstructions')
exports.windowsProfileExclusionConflicts = unsupported('windowsProfileExclusionConflicts')
exports.windowsProfileGrantNotice = unsupported('windowsProfileGrantNotice')
exports.windowsProfileGrantSkipReason = unsupported('windowsProfileGrantSkipReason')
exports.windowsProfileReadEnv = unsupported('windowsProfileReadEnv')
exports.windowsStateDir = unsupported('windowsStateDir')
exports.windowsTrustCa = unsupported('windowsTrustCa')
exports.windowsTrustCaAsync = unsupported('windowsTrustCaAsync')

exports.DEFAULT_WINDOWS_PROXY_PORT_RANGE = [60080, 60089]
exports.SRT_WIN_DISPATCH_ARG1 = '--srt-win'
exports.VENDORED_SRT_WIN_EXE = ''
exports.WINDOWS_ALLOW_LOOPBACK_EFFECT = ''
exports.WINDOWS_LOOPBACK_PROBE_PORT = 1
exports.WINDOWS_PROFILE_READ_ENV_VARS = /** @type {string[]} */ ([])
