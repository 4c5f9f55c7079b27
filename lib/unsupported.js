'use strict'

const { failure } = require('./host.js')

/**
 * A function that exists so that importing it works, and says why it does nothing more.
 * @param {string} name
 * @returns {(...given: unknown[]) => never}
 */
function unsupported(name, why = 'Cordon does not run on Windows') {
  return () => {
    throw failure('ERR_UNSUPPORTED', `${name} is unsupported: ${why}`)
  }
}

module.exports = { unsupported }
