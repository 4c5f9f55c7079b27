'use strict'
// Loads no native code: that waits for the first use.

const { SandboxManager } = require('./lib/manager.js')
const { createSandbox, presets, probe } = require('./lib/create.js')
const { getDefaultWritePaths, getWslVersion, realPathOf, writeRootsOf } = require('./lib/srt-paths.js')
const { SandboxViolationStore } = require('./lib/violation-store.js')

/** @type {(name: string) => (...given: unknown[]) => any} */
const ofRules =
  (name) =>
  (...given) =>
    Reflect.get(require('./lib/rules.js'), name)(...given)
/** @type {typeof ofRules} */
const ofCa =
  (name) =>
  (...given) =>
    Reflect.get(require('./lib/ca.js'), name)(...given)

const hasNetworkRules = ofRules('hasNetworkRules')
const hostOfRulePath = ofRules('hostOfRulePath')
const isForWholeHost = ofRules('isForWholeHost')
const judgeConnection = ofRules('judgeConnection')
const mustBeRead = ofRules('mustBeRead')
const refusalOfRequest = ofRules('refusalOfRequest')
const rulesOnHost = ofRules('rulesOnHost')
const verdictOnRequest = ofRules('verdictOnRequest')
const certThumbprint = ofCa('certThumbprint')
const generateCa = ofCa('generateCa')
const validateCaPair = ofCa('validateCaPair')

module.exports = {
  createSandbox,
  presets,
  probe,
  SandboxManager,
  SandboxViolationStore,
  getDefaultWritePaths,
  getWslVersion,
  realPathOf,
  writeRootsOf,
  hasNetworkRules,
  hostOfRulePath,
  isForWholeHost,
  judgeConnection,
  mustBeRead,
  refusalOfRequest,
  rulesOnHost,
  verdictOnRequest,
  certThumbprint,
  generateCa,
  validateCaPair,
  ...require('./lib/errors.js'),
  ...require('./lib/schemas.js'),
  ...require('./lib/windows.js'),
}
