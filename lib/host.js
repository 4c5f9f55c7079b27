'use strict'
// This thread's one native host, and the delivery of its messages.

const { shield, warn } = require('./errors.js')
const { loadNative } = require('./native.js')

/**
 * @typedef {object} Receiver
 * @property {(event: import('./addon').EventMessage) => void} onEvent
 * @property {(question: import('./addon').QuestionMessage, signal: AbortSignal) => Promise<unknown>} onQuestion
 */

/** By the id of their sandbox. @type {Map<number, Receiver>} */
const receivers = new Map()
/** @type {Map<number, AbortController>} */
const openQuestions = new Map()
/** @type {import('./addon').Message[]} */
let undelivered = []
/** @type {import('./addon').Host | undefined} */
let host

/** @returns {import('./addon').Host} */
function getHost() {
  if (!host) {
    const { addon, executable, ownFiles } = loadNative()
    const made = new addon.Host(executable, ownFiles, deliver)
    process.once('exit', () => made.retire())
    host = made
  }
  return host
}

/** Hands over all that has been posted. Whoever reads state that events change calls this first. */
function deliver() {
  if (!host) return
  // A listener may come back in here, and must find the messages after its own still in order.
  undelivered = undelivered.concat(host.take())
  for (let message = undelivered.shift(); message; message = undelivered.shift()) {
    const { event, question, update, cancellation } = message
    if (event?.fields.type === 'warning') warn(event.fields.message)
    else if (event) shield(() => receivers.get(event.sandbox)?.onEvent(event))
    else if (question) void answer(question)
    else if (update) require('./exchange.js').onUpdate(update)
    else if (cancellation !== undefined) openQuestions.get(cancellation)?.abort()
  }
}

/** @param {import('./addon').QuestionMessage} question */
async function answer(question) {
  const { id, sandbox, exchange } = question
  const controller = new AbortController()
  openQuestions.set(id, controller)
  try {
    const answering = exchange
      ? require('./exchange.js').onQuestion(exchange)
      : receivers.get(sandbox)?.onQuestion(question, controller.signal)
    host?.answer(id, await answering)
  } catch {
    // A callback that throws allows nothing.
    host?.answer(id, 'permission prompt failed')
  }
  openQuestions.delete(id)
}

/**
 * What the gate is told of an ask callback's answer: only `true` allows, and a string is the reason for a refusal.
 * @param {any} given
 * @returns {boolean | string}
 */
function toAnswer(given) {
  return given === true || (given?.allow === false && typeof given.reason === 'string' && given.reason)
}

/**
 * A worker thread has variables of its own, which native code cannot see.
 * @returns {import('./addon').Origin}
 */
function origin() {
  return { cwd: process.cwd(), home: homeFolder(), env: /** @type {Record<string, string>} */ ({ ...process.env }) }
}

function homeFolder() {
  try {
    return require('node:path').resolve(process.env.HOME || require('node:os').homedir())
  } catch {
    return '/nonexistent'
  }
}

module.exports = { deliver, getHost, origin, receivers, toAnswer }
