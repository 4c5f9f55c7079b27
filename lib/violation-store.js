'use strict'
// srt's store of recent violations.

const { shield } = require('./host.js')

/** @typedef {import('../index.js').SandboxViolationEvent} Stored */

const CAPACITY = 100
const KEY_LENGTH = 100
// biome-ignore lint/suspicious/noControlCharactersInRegex: these are what it removes
const INVISIBLE = /[\x00-\x1f\x7f-\x9f\xad\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]+/gu

/**
 * What a command's id, or its text, is filed under.
 * @param {string} command
 */
const keyOf = (command) => Buffer.from(command.slice(0, KEY_LENGTH)).toString('base64')

class SandboxViolationStore {
  /** @type {Stored[]} */
  #recent = []
  #total = 0
  /** @type {Set<(violations: Stored[]) => void>} */
  #listeners = new Set()
  #catchUp

  /** @param {() => void} [catchUp] brings in what has been reported and not yet delivered */
  constructor(catchUp = () => {}) {
    this.#catchUp = catchUp
  }

  /** @param {Stored} violation */
  addViolation(violation) {
    const line = violation.line.replace(INVISIBLE, ' ').replace(/[<>]/g, '').trim()
    this.#recent = [...this.#recent.slice(1 - CAPACITY), { ...violation, line }]
    this.#total++
    this.#announce()
  }

  /** @param {number} [limit] */
  getViolations(limit) {
    this.#catchUp()
    return this.#recent.slice(limit === undefined ? 0 : -limit)
  }

  getCount() {
    return this.getViolations().length
  }

  getTotalCount() {
    this.#catchUp()
    return this.#total
  }

  /** @param {string} command */
  getViolationsForCommand(command) {
    const key = keyOf(command)
    return this.getViolations().filter((violation) => violation.encodedCommand === key)
  }

  clear() {
    this.#catchUp()
    this.#recent = []
    this.#announce()
  }

  /** @param {(violations: Stored[]) => void} listener */
  subscribe(listener) {
    const present = this.getViolations()
    this.#listeners.add(listener)
    listener(present)
    return () => void this.#listeners.delete(listener)
  }

  #announce() {
    for (const listener of this.#listeners) shield(() => listener([...this.#recent]))
  }
}

module.exports = { SandboxViolationStore, keyOf }
