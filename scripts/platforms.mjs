// The platforms that get a prebuilt package. Each has a folder of its name in npm/.
import { copyFileSync, mkdirSync, renameSync } from 'node:fs'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'

export const root = fileURLToPath(new URL('..', import.meta.url))

/** @typedef {{ name: string, os: 'darwin' | 'linux', cpu: string, triple: string }} Platform */

/** @type {Platform[]} */
export const PLATFORMS = [
  { name: 'darwin-arm64', os: 'darwin', cpu: 'arm64', triple: 'aarch64-apple-darwin' },
  { name: 'darwin-x64', os: 'darwin', cpu: 'x64', triple: 'x86_64-apple-darwin' },
  { name: 'linux-arm64-gnu', os: 'linux', cpu: 'arm64', triple: 'aarch64-unknown-linux-gnu' },
  { name: 'linux-x64-gnu', os: 'linux', cpu: 'x64', triple: 'x86_64-unknown-linux-gnu' },
]

export const hostPlatform = PLATFORMS.find(({ os, cpu }) => os === process.platform && cpu === process.arch)

/**
 * Copies the executable and the addon out of one of Cargo's output folders.
 * @param {string} built
 * @param {string} os
 * @param {string} folder
 */
export function collectBinaries(built, os, folder) {
  const library = os === 'darwin' ? 'libcordon_addon.dylib' : 'libcordon_addon.so'
  mkdirSync(folder, { recursive: true })
  for (const [from, to] of Object.entries({ cordon: 'cordon', [library]: 'cordon.node' })) {
    // Renamed into place, because the old file may be running.
    copyFileSync(join(built, from), join(folder, `${to}.new`))
    renameSync(join(folder, `${to}.new`), join(folder, to))
  }
}
