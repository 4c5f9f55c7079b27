'use strict'
// The keys of a lasting shell in a container.
//
// Whatever is written to that shell's terminal is carried inside at once, where the host cannot take it back. So keys
// wait in a terminal of their own between runs, and what a run has left unread is fetched when it ends.

const { Terminal } = require('./terminal.js')

class RelayedKeyboard {
  #waiting = new Terminal(() => {})
  #relayed
  /** Set during a run. @type {{ hasKeys: boolean, isDiscarded: boolean } | undefined} */
  #run

  /** @param {InstanceType<typeof Terminal>} relayed */
  constructor(relayed) {
    this.#relayed = relayed
  }

  /**
   * Gives the keys to a run for as long as it takes.
   * @template T
   * @param {() => Promise<T>} start
   * @param {() => Promise<Buffer>} takeUnread
   */
  async lend(start, takeUnread) {
    const run = { hasKeys: false, isDiscarded: false }
    this.#run = run
    this.write(this.#waiting.takeInput())
    const outcome = await start()
    this.#run = undefined
    const unread = run.hasKeys ? await takeUnread() : undefined
    if (unread?.length && !run.isDiscarded) this.write(Buffer.concat([unread, Buffer.from(this.#waiting.takeInput())]))
    return outcome
  }

  /** @param {string | Uint8Array} keys */
  write(keys) {
    if (this.#run) this.#run.hasKeys ||= keys.length > 0
    ;(this.#run ? this.#relayed : this.#waiting).write(keys)
  }

  takeLine() {
    return this.#waiting.takeLine()
  }

  takeInput() {
    return this.#waiting.takeInput()
  }

  discardInput() {
    if (this.#run) this.#run.isDiscarded = true
    this.#relayed.discardInput()
    this.#waiting.discardInput()
  }

  close() {
    this.#waiting.close()
  }
}

module.exports = { RelayedKeyboard }
