'use strict'
// srt's functions for certificate authorities, without their node-forge fields.

const { X509Certificate, generateKeyPairSync } = require('node:crypto')
const { failure } = require('./errors.js')
const { loadNative } = require('./native.js')

/** @type {typeof import('../index.js').generateCa} */
function generateCa({ cn = 'Cordon sandbox CA', validityDays = 825 } = {}) {
  if (!Number.isInteger(validityDays) || validityDays < 0) {
    throw failure('ERR_POLICY', 'validityDays: expected a whole number, 0 or above')
  }
  // RSA in PKCS#1, so that srt can load the pair too.
  const { privateKey } = generateKeyPairSync('rsa', { modulusLength: 2048 })
  const keyPem = privateKey.export({ type: 'pkcs1', format: 'pem' }).toString()
  return { certPem: loadNative().addon.certifyCa(keyPem, cn, validityDays), keyPem }
}

/** @type {typeof import('../index.js').certThumbprint} */
const certThumbprint = (certPem) => new X509Certificate(certPem).fingerprint.split(':').join('')

/** @type {typeof import('../index.js').validateCaPair} */
function validateCaPair(certPem, keyPem) {
  const reason = loadNative().addon.checkCa(String(certPem), String(keyPem))
  if (reason) return { ok: false, reason }
  return { ok: true, thumbprint: certThumbprint(certPem), notAfter: new Date(new X509Certificate(certPem).validTo) }
}

module.exports = { certThumbprint, generateCa, validateCaPair }
