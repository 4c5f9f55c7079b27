'use strict'
// Cordon's own entry points.

const { getHost } = require('./host.js')

/** @type {typeof import('../index.js').createSandbox} */
async function createSandbox(policy, callbacks) {
  const { Sandbox } = require('./sandbox.js')
  return Sandbox.open(Array.isArray(policy) ? policy : [policy], callbacks ?? {})
}

/** @type {typeof import('../index.js').probe} */
function probe() {
  try {
    return getHost().probe()
  } catch (error) {
    const guarantees = {
      writes: false,
      reads: false,
      protectedNames: false,
      network: false,
      unixSockets: false,
      processIsolation: false,
    }
    return { backend: 'none', guarantees, warnings: [/** @type {Error} */ (error).message] }
  }
}

/**
 * @param {any} value
 * @returns {any}
 */
function frozen(value) {
  if (typeof value === 'object') Object.values(value).forEach(frozen)
  return Object.freeze(value)
}

/** @type {typeof import('../index.js').presets} */
const presets = frozen(process.platform === 'darwin' ? require('./presets.macos.json') : require('./presets.json'))

module.exports = { createSandbox, presets, probe }
