'use strict'
// The functions and `when` values in policies, which cannot cross to the addon. It gets markers, and asks by them.

/** @type {Map<string, any>} */
const byMarker = new Map()
let count = 0

/** One owner's share of them. */
class Callbacks {
  /** @type {Map<unknown, string>} */
  #markers = new Map()

  /** @param {unknown} value */
  mark(value) {
    let marker = this.#markers.get(value)
    if (marker === undefined) {
      marker = `[callback ${++count}]`
      this.#markers.set(value, marker)
      byMarker.set(marker, value)
    }
    return marker
  }

  release() {
    for (const marker of this.#markers.values()) byMarker.delete(marker)
    this.#markers.clear()
  }
}

/** @param {string} marker */
const marked = (marker) => byMarker.get(marker)

module.exports = { Callbacks, marked }
