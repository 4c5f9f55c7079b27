#!/usr/bin/env node
'use strict'
// For programs that run srt's command line by this path. It starts the native executable and ends as that does.

const { spawn } = require('node:child_process')
const { loadNative } = require('../lib/native.js')

const FORWARDED = /** @type {const} */ (['SIGHUP', 'SIGINT', 'SIGQUIT', 'SIGTERM', 'SIGUSR2'])
const MAX_CONTROL_DESCRIPTOR = 4096

const words = process.argv.slice(2)
/** @type {('inherit' | 'ignore' | number)[]} */
const stdio = ['inherit', 'inherit', 'inherit']
const control = Number(/(?:^|\0)--control-fd[=\0](\d+)/.exec(words.join('\0'))?.[1])

try {
  if (control >= 3 && control < MAX_CONTROL_DESCRIPTOR && wasInherited(control)) {
    stdio.push(...Array(control - 3).fill('ignore'), control)
  }
  const { executable, ownFiles } = loadNative()
  const own = [...ownFiles, process.argv[1]].map((file) => `--own-file=${file}`)
  // The tree must not outlive this process, however that ends.
  const child = spawn(executable, ['--ends-with-parent', ...own, ...words], { stdio })
  // A terminal sends its own signals to the child as well.
  const isFromTerminal = (/** @type {string} */ signal) =>
    process.stdin.isTTY && (signal === 'SIGINT' || signal === 'SIGQUIT')
  for (const signal of FORWARDED) process.on(signal, () => isFromTerminal(signal) || child.kill(signal))
  child.on('error', fail).on('exit', (code, signal) => {
    process.exitCode = code ?? 128
    if (signal) process.removeAllListeners(signal).kill(process.pid, signal)
  })
} catch (error) {
  fail(/** @type {Error} */ (error))
}

/**
 * Node's own descriptors take the lowest free numbers, and are none of these kinds.
 * @param {number} descriptor
 */
function wasInherited(descriptor) {
  try {
    const status = require('node:fs').fstatSync(descriptor)
    return status.isSocket() || status.isFIFO() || status.isFile()
  } catch {
    return false
  }
}

/** @param {Error} error */
function fail(error) {
  console.error(`cordon: ${error.message}`)
  process.exitCode = 125
}
