'use strict'
// Checks a binary's header before it is loaded. Loading one that was cut short would kill the host with SIGBUS.

const { closeSync, fstatSync, openSync, readSync } = require('node:fs')

const HEADER_BYTES = 8192
const ELF = 0x464c457f
const MACH_O = 0xfeedfacf
const MACH_O_SEGMENT = 0x19

/** @type {Record<number, string>} */
const MACHINES = { 62: 'x64', 183: 'arm64', 16777223: 'x64', 16777228: 'arm64' }

/**
 * What is wrong with the file, if anything.
 * @param {string} file
 * @param {string} os
 * @param {string} cpu
 */
function faultOf(file, os, cpu) {
  const header = new DataView(new ArrayBuffer(HEADER_BYTES))
  const descriptor = openSync(file, 'r')
  try {
    readSync(descriptor, header, 0, HEADER_BYTES, 0)
    const found = describe(header)
    if (!found) return 'is damaged'
    if (found.os !== os || found.cpu !== cpu) return `is for ${found.os} on ${found.cpu ?? 'another processor'}`
    return fstatSync(descriptor).size < found.size ? 'is cut short' : undefined
  } finally {
    closeSync(descriptor)
  }
}

/** @param {DataView} header */
function describe(header) {
  const u16 = (/** @type {number} */ at) => header.getUint16(at, true)
  const u32 = (/** @type {number} */ at) => header.getUint32(at, true)
  // The table of sections comes last: its offset, the size of an entry and their number.
  if (u32(0) === ELF) return { os: 'linux', cpu: MACHINES[u16(18)], size: u32(40) + u16(58) * u16(60) }
  if (u32(0) !== MACH_O) return undefined
  let size = 0
  // Each load command starts with its kind and its length. A segment's has its offset and size in the file.
  for (let left = u32(16), at = 32; left > 0 && at + 56 <= HEADER_BYTES; left--, at += Math.max(u32(at + 4), 8)) {
    if (u32(at) === MACH_O_SEGMENT) size = Math.max(size, u32(at + 40) + u32(at + 48))
  }
  return { os: 'darwin', cpu: MACHINES[u32(4)], size }
}

module.exports = { faultOf }
