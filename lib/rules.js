'use strict'
// srt's functions for request rules. The addon does the judging, with the code that the proxy uses.

const { Callbacks, encode, marked } = require('./host.js')
const { loadNative } = require('./native.js')

/** @typedef {typeof import('../index.js')} Api */

const LISTS = /** @type {const} */ (['allowRead', 'allowWrite', 'askRead', 'askWrite', 'denyRead', 'denyWrite'])

/** @type {Api['hostOfRulePath']} */
const hostOfRulePath = (path) => path.split('/')[0]

/** @type {Api['hasNetworkRules']} */
const hasNetworkRules = (lists) => LISTS.some((key) => Boolean(lists[key]?.length))

/** @type {Api['isForWholeHost']} */
const isForWholeHost = (rule) => !mustBeRead({ allow: [], ask: [], deny: [rule] })

/** @type {Api['mustBeRead']} */
const mustBeRead = (rules) => withMarkers((callbacks) => loadNative().addon.mustBeRead(encodeRules(rules, callbacks)))

/** @type {Api['rulesOnHost']} */
function rulesOnHost(lists, host, port) {
  return withMarkers((callbacks) => {
    const given = encode(Object.fromEntries(LISTS.map((key) => [key, lists[key] ?? []])), callbacks)
    return revive(JSON.parse(loadNative().addon.rulesOnHost(given, host, port)))
  })
}

/** @type {Api['verdictOnRequest']} */
function verdictOnRequest(rules, method, url, holds) {
  return withMarkers((callbacks) => {
    const [given, answers] = [encodeRules(rules, callbacks), /** @type {(boolean | null)[]} */ ([])]
    for (;;) {
      const { Ok, Err } = JSON.parse(loadNative().addon.verdictOnRequest(given, method, url.pathname, encode(answers)))
      if (Ok) return revive(Ok)
      if ('refused' in Err) return { action: 'deny', reason: Err.refused }
      try {
        answers.push(Boolean(holds(marked(Err.holds))))
      } catch {
        answers.push(null)
      }
    }
  })
}

/** @type {Api['judgeConnection']} */
async function judgeConnection(network, host, port, sight) {
  const judged = await drive(network, { host, port }, undefined, (rules, answers) =>
    loadNative().addon.judgeConnection(rules, encode(sight), answers),
  )
  return judged === false ? undefined : judged
}

/** @type {Api['refusalOfRequest']} */
async function refusalOfRequest(network, request, info) {
  const url = new URL(request.url)
  const host = url.hostname.replace(/^\[|\]$|\.$/g, '')
  const facts = encode({
    method: request.method,
    path: url.pathname,
    headerNames: [.../** @type {any} */ (request.headers).keys()],
    hasBody: Number(request.headers.get('content-length')) !== 0,
    isAmbiguous: info?.requestTargetIsAmbiguous === true,
  })
  const place = { host, port: Number(url.port) || (url.protocol === 'https:' ? 443 : 80) }
  const judged = await drive(network, place, request, (rules, answers) =>
    loadNative().addon.judgeRequest(rules, facts, answers),
  )
  return judged ?? undefined
}

/**
 * Runs a judgement until it has no more questions. Gives its result, or the reason for its refusal.
 * @param {import('../index.js').NetworkRules} network
 * @param {{ host: string, port: number }} place
 * @param {Request | undefined} request
 * @param {(rules: string, answers: string) => string} judgement
 */
async function drive(network, place, request, judgement) {
  const callbacks = new Callbacks()
  try {
    const [rules, answers] = [encodeRules(rulesOnHost(network, place.host, place.port), callbacks), []]
    for (;;) {
      const { Ok, Err } = JSON.parse(judgement(rules, encode(answers)))
      if (!Err || 'refused' in Err) return Err ? Err.refused : Ok
      answers.push(/** @type {never} */ (await answerRule(network.ruleCallbacks, Err, place, () => request)))
    }
  } finally {
    callbacks.release()
  }
}

/**
 * Puts one of a judgement's questions to the callbacks. `null` is no answer, which refuses.
 * @param {any} ruleCallbacks
 * @param {{ ask?: any, holds?: string }} question
 * @param {{ host: string, port: number }} place
 * @param {() => Request | undefined} getRequest
 * @returns {Promise<boolean | string | null>}
 */
async function answerRule(ruleCallbacks, { ask, holds }, place, getRequest) {
  try {
    const answer = holds
      ? await ruleCallbacks?.holds?.(marked(holds), getRequest())
      : await ruleCallbacks?.ask?.({ ...place, ...revive(ask), ...(ask.method ? { request: getRequest() } : {}) })
    if (typeof answer === 'string') return Buffer.from(answer).toString()
    return typeof answer === 'boolean' ? answer : null
  } catch {
    return null
  }
}

/**
 * @template T
 * @param {(callbacks: InstanceType<typeof Callbacks>) => T} work
 */
function withMarkers(work) {
  const callbacks = new Callbacks()
  try {
    return work(callbacks)
  } finally {
    callbacks.release()
  }
}

/**
 * @param {import('../index.js').HostRules} rules
 * @param {InstanceType<typeof Callbacks>} callbacks
 */
function encodeRules(rules, callbacks) {
  return JSON.stringify(rules, (key, item) => {
    if (key === 'when' && item !== undefined) return callbacks.mark(item)
    return item instanceof RegExp ? item.source : item
  })
}

/**
 * The addon's rules, with their regular expressions and `when` values in place.
 * @param {any} given
 * @returns {any}
 */
function revive(given) {
  if (Array.isArray(given)) return given.map(revive)
  if (typeof given !== 'object') return given
  const entries = Object.entries(given).filter(([, item]) => item !== null)
  return Object.fromEntries(
    entries.map(([key, item]) => {
      if (key === 'paths') return [key, item.map((/** @type {string} */ source) => new RegExp(source, 'is'))]
      return [key, key === 'when' ? marked(item) : revive(item)]
    }),
  )
}

module.exports = {
  answerRule,
  hasNetworkRules,
  hostOfRulePath,
  isForWholeHost,
  judgeConnection,
  mustBeRead,
  refusalOfRequest,
  rulesOnHost,
  verdictOnRequest,
}
