// Writes the copy of a build that bundlers take. lib/embedded.js reads it.
import { readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { brotliCompressSync, constants } from 'node:zlib'
import { root } from './platforms.mjs'

/** Brotli's qualities. The smallest takes many seconds. */
export const QUALITY = { quick: 1, fair: 9, smallest: 11 }

/**
 * @param {string} folder
 * @param {string | undefined} platform
 * @param {number} quality
 */
export function embed(folder, platform, quality) {
  const { version } = JSON.parse(readFileSync(join(root, 'package.json'), 'utf8'))
  const [addon, executable] = ['cordon.node', 'cordon'].map((name) => readFileSync(join(folder, name)))
  // The window spans both files, which have much code in common.
  const params = { [constants.BROTLI_PARAM_QUALITY]: quality, [constants.BROTLI_PARAM_LGWIN]: 24 }
  const data = brotliCompressSync(Buffer.concat([addon, executable]), { params }).toString('base64')
  writeFileSync(join(folder, 'embedded.json'), JSON.stringify({ platform, version, addonSize: addon.length, data }))
}
