'use strict'
// Loads no native code: that waits for the first use.

const { SandboxManager } = require('./lib/manager.js')
const { createSandbox, presets, probe } = require('./lib/create.js')
const { getDefaultWritePaths, getWslVersion, realPathOf, writeRootsOf } = require('./lib/srt-paths.js')
const { SandboxViolationStore } = require('./lib/violation-store.js')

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
  ...require('./lib/errors.js'),
  ...require('./lib/schemas.js'),
  ...require('./lib/windows.js'),
}
