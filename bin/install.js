'use strict'
// Runs on install, where scripts may: swaps the shell script beside it for a link to the executable, which starts
// sooner and passes on every variable. Everything works without it, so it never fails an install.

const { existsSync, renameSync, symlinkSync } = require('node:fs')
const { join, relative } = require('node:path')

const isCheckout = existsSync(join(__dirname, '..', 'Cargo.toml'))
// Other package managers start the file through a wrapper of their own, which has already chosen `sh` for it.
const linksDirectly = process.env.npm_config_user_agent?.startsWith('npm/')

if (!isCheckout && linksDirectly) {
  try {
    const { executable } = require('../lib/native.js').loadNative()
    if (executable.includes('/node_modules/')) {
      symlinkSync(relative(__dirname, executable), join(__dirname, 'cordon.new'))
      renameSync(join(__dirname, 'cordon.new'), join(__dirname, 'cordon'))
    }
  } catch (error) {
    console.warn(`cordon: ${/** @type {Error} */ (error).message}`)
  }
}
