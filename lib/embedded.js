'use strict'
// The binaries as a bundle carries them. Bundlers keep JSON and lose other files, so each build has a compressed copy
// of itself in embedded.json, which is unpacked into a private folder.

const fs = require('node:fs')
const { tmpdir } = require('node:os')
const { join, resolve } = require('node:path')
const { fileURLToPath } = require('node:url')

/**
 * @typedef {object} Embedded
 * @property {string} platform
 * @property {string} version
 * @property {number} addonSize
 * @property {string} data the addon and then the executable, in Brotli, in Base64
 */

const PREFIX = 'cordon-unpacked'
const ABANDONED_AFTER_MS = 60 * 60 * 1000

/**
 * The files that may hold the bundle, or none if it cannot be found. An ES module has no `__filename`, but the stack
 * knows where it runs.
 */
function bundleFiles() {
  const own = [...callingFiles(), ...(typeof __filename === 'string' ? [__filename] : [])]
  if (own.length === 0) return []
  const named = [...own, process.argv[1], process.execPath]
  const files = named.map((name) => (name?.startsWith('file:') ? fileURLToPath(name) : (name ?? '')))
  return files.filter((file) => !file.startsWith('/$bunfs/') && fs.existsSync(file) && fs.statSync(file).isFile())
}

/** Those of the last three calls, which are all Cordon's. */
function callingFiles() {
  // Under --frozen-intrinsics the stack comes only as text, in which a source map can hide the module's URL.
  if (Object.isFrozen(Error)) return /^.*\n.*(file:\/\/\S+):\d+:\d+/.exec(new Error().stack ?? '')?.slice(1) ?? []
  const { prepareStackTrace, stackTraceLimit } = Error
  try {
    Error.prepareStackTrace = (_, calls) => calls.map((call) => call.getFileName()).join('\0')
    Error.stackTraceLimit = 3
    return new Error().stack?.split('\0') ?? []
  } finally {
    Object.assign(Error, { prepareStackTrace, stackTraceLimit })
  }
}

/**
 * A bundler follows only a literal name, and puts up with a missing file only directly inside a `try`. It leaves that
 * to be sought beside the bundle, where a command could put it. So the first, which is always tried, is never missing.
 * @param {string} platform
 * @returns {Embedded | undefined}
 */
function findEmbedded(platform) {
  try {
    // @ts-ignore: a release build makes it, and the published package has an empty one
    const local = require('../native/embedded.json')
    if (local.platform === platform) return local
  } catch {}
  try {
    // @ts-ignore: optional
    if (platform === 'darwin-arm64') return require('cordon-sandbox-darwin-arm64/embedded.json')
    // @ts-ignore: optional
    if (platform === 'darwin-x64') return require('cordon-sandbox-darwin-x64/embedded.json')
    // @ts-ignore: optional
    if (platform === 'linux-arm64-gnu') return require('cordon-sandbox-linux-arm64-gnu/embedded.json')
    // @ts-ignore: optional
    if (platform === 'linux-x64-gnu') return require('cordon-sandbox-linux-x64-gnu/embedded.json')
  } catch {}
  return undefined
}

/**
 * Calls `load` on a folder with the binaries. The executable stays there until the process exits.
 * @template T
 * @param {Embedded} embedded
 * @param {(folder: string) => T} load
 */
function unpack({ addonSize, data }, load) {
  const both = require('node:zlib').brotliDecompressSync(Buffer.from(data, 'base64'), { chunkSize: 1 << 20 })
  const base = resolve(tmpdir())
  sweep(base)
  const folder = fs.mkdtempSync(join(base, `${PREFIX}-${process.pid}-`))
  try {
    fs.writeFileSync(join(folder, 'cordon.node'), both.subarray(0, addonSize), { flag: 'wx', mode: 0o500 })
    fs.writeFileSync(join(folder, 'cordon'), both.subarray(addonSize), { flag: 'wx', mode: 0o555 })
    const loaded = load(folder)
    process.once('exit', () => remove(folder))
    return loaded
  } catch (error) {
    remove(folder)
    throw error
  }
}

/**
 * Removes what this user's killed hosts left. The wait is for hosts whose process ids cannot be seen from here.
 * @param {string} base
 */
function sweep(base) {
  try {
    for (const name of fs.readdirSync(base)) {
      const pid = name.startsWith(`${PREFIX}-`) && Number(name.split('-')[2])
      if (!pid || isAlive(pid)) continue
      const { uid, mtimeMs } = fs.lstatSync(join(base, name))
      if (uid === process.geteuid?.() && Date.now() - mtimeMs > ABANDONED_AFTER_MS) remove(join(base, name))
    }
  } catch {
    // Litter is no reason to go without a sandbox.
  }
}

/** @param {number} pid */
function isAlive(pid) {
  try {
    return process.kill(pid, 0)
  } catch (error) {
    return /** @type {NodeJS.ErrnoException} */ (error).code !== 'ESRCH'
  }
}

/** @param {string} folder */
function remove(folder) {
  try {
    fs.rmSync(folder, { recursive: true })
  } catch {
    // A later sweep tries again.
  }
}

module.exports = { bundleFiles, findEmbedded, unpack }
