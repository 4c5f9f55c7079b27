'use strict'
// Finds and loads the addon, on first use.

const { join } = require('node:path')

/** @typedef {{ addon: import('./addon'), executable: string, ownFiles: string[] }} Native */

/** @type {Native | undefined} */
let loaded

/**
 * Throws an error with the reason and the cure where there is no usable build.
 * @returns {Native}
 */
function loadNative() {
  if (loaded) return loaded
  const root = join(__dirname, '..')
  const addon = require(join(root, 'native', 'cordon.node'))
  const ownFiles = ['native', 'lib', 'bin', 'dist', 'index.js', 'package.json'].map((name) => join(root, name))
  loaded = { addon, executable: join(root, 'native', 'cordon'), ownFiles }
  return loaded
}

module.exports = { loadNative }
