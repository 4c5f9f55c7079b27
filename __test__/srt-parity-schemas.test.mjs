// Generated configurations get the same verdict from Cordon's schemas as from srt's.
// Passes: namespaces, portable
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { inspect } from 'node:util'
import * as srt from 'srt-reference/dist/sandbox/sandbox-config.js'
import cordon from '../index.js'
import { randomFrom, seed } from './support/index.mjs'

const ROUNDS = 600
const random = randomFrom(seed)
const pick = (choices) => choices[random(choices.length)]

// Each of these makes a function that makes a value. A key that ends in "!" is always there.
const oneOf =
  (...choices) =>
  () => {
    const choice = pick(choices)
    return typeof choice === 'function' ? choice() : choice
  }
const list =
  (item, least = 0) =>
  () =>
    Array.from({ length: least + random(3) }, item)
const object = (keys) => () => {
  const present = Object.entries(keys).filter(([key]) => key.endsWith('!') || random(3) === 0)
  return Object.fromEntries(present.map(([key, make]) => [key.replace('!', ''), make()]))
}
const each = (names, make) => Object.fromEntries(names.split(' ').map((name) => [name, make]))

const flag = oneOf(true, false)
const port = oneOf(1, 8080, 65535)
const name = oneOf('a.test', 'API.a.test', '*.a.test', '*.x.b.test', 'localhost', '192.0.2.1')
const host = oneOf(name, name, 'a.test:443', '*.b.test:22', '[2001:db8::1]', '[::1]:80')
const file = oneOf('/a', '~/b', 'c d', '.', '/a/**', '**/.env', '/a/[id]')
const paths = list(oneOf(file, file, object({ 'path!': file, 'literal!': () => true })))
const place = () => host() + pick(['', '/', '/me/**'])
const places = oneOf(place, list(place, 1))
const when = oneOf('ci', 7, () => ({ any: [null] }))
const restriction = object({
  'path!': oneOf(places, '*', 'api-*.a.test/x'),
  when,
  unless: list(oneOf(place, object({ path: places, when }))),
  reason: oneOf('no'),
  yesLasts: oneOf('request', 'session'),
})
const variable = oneOf('KEY', '_id', 'TOKEN_2')
const secret = {
  'mode!': oneOf('deny', 'deny', 'mask'),
  extract: oneOf('key=(\\S+)', '(?<secret>.+)'),
  onExtractNoMatch: oneOf('warn', 'deny', 'error'),
  decode: oneOf('jwt'),
  maskClaims: list(oneOf('sub')),
  injectHosts: list(name),
}
const whole = object({
  default: oneOf('deny', 'deny', 'deny', 'allow'),
  'network!': object({
    default: oneOf('deny'),
    'allowedDomains!': list(host),
    'deniedDomains!': list(oneOf(host, '*', '*:22')),
    deniedDomainReasons: object({ 'a.test': oneOf('no') }),
    ...each('allowRead allowWrite', list(oneOf(place, object({ 'path!': places, when })))),
    ...each('askRead askWrite denyRead denyWrite', list(oneOf(place, restriction))),
    ruleCallbacks: () => ({ ask: () => true }),
    filterRequest: () => async () => ({ action: 'allow' }),
    ...each('strictAllowlist allowAllUnixSockets allowLocalBinding allowPlaintextHeaderSet', flag),
    ...each('refuseOpaqueTunnels requireHostMatch', flag),
    ...each('httpProxyPort socksProxyPort', port),
    deniedResolvedAddresses: list(oneOf('192.0.2.0/24', '192.0.2.1', '2001:db8::/32')),
    allowUnixSockets: list(file),
    allowLocalPorts: list(port),
    allowMachLookup: list(oneOf('com.a', 'com.a.*', '*')),
    mitmProxy: object({ 'socketPath!': file, 'domains!': list(name, 1) }),
    stripResponseHeaders: list(oneOf('Set-Cookie')),
    ambiguousRequestTarget: oneOf('refuse', 'asSpelled', 'normalize'),
    tlsTerminate: oneOf(
      object(each('caCertPath! caKeyPath!', file)),
      object({
        excludeDomains: list(name),
        extraCaCertPaths: list(file),
        maxTunnels: oneOf(1, 65536),
        handshakeTimeoutMs: oneOf(100, 600000),
      }),
    ),
    parentProxy: object({ ...each('http https', oneOf('http://u:p@a.test:3128', 'socks5://a.test')), noProxy: name }),
  }),
  'filesystem!': object({
    default: oneOf('allow', 'deny'),
    ...each('disabled allowGitConfig', flag),
    ...each('denyRead! allowRead allowWrite! denyWrite!', paths),
  }),
  credentials: object({
    files: list(object({ 'path!': file, ...secret, maskDuplicates: flag })),
    envVars: list(object({ 'name!': variable, ...secret })),
    allowPlaintextInject: flag,
    awsPairs: list(object(each('accessKeyIdVar! secretAccessKeyVar! sessionTokenVar', variable))),
    sigv4: object(each('streaming presigned sigv4a', oneOf('deny', 'passthrough'))),
  }),
  ignoreViolations: object(each('* git', list(file))),
  ...each('enableWeakerNestedSandbox allowNestedUserNamespaces enableWeakerNetworkIsolation', flag),
  ...each('allowAppleEvents allowPty', flag),
  ripgrep: object({ 'command!': file, args: list(file), argv0: file }),
  mandatoryDenySearchDepth: oneOf(1, 10),
  seccomp: object(each('applyPath argv0', file)),
  ...each('bwrapPath socatPath javaAgentJarPath', oneOf('/bin/tool')),
  windows: object({
    backend: oneOf('mxc', 'srt-win'),
    sandboxUser: oneOf('agent'),
    ...each('sublayerGuid wfpSublayerGuid', oneOf('123e4567-e89b-12d3-a456-426614174000')),
    proxyPortRange: () => [60080, 60080 + random(65)],
    srtWin: object({ 'path!': file }),
  }),
  git: object({ safeDirectories: list(file) }),
})

const wrong = oneOf(
  ...[null, true, 0, -1, 1.5, 11, 99, 65536, 1e10],
  ...[
    '',
    'word',
    'allow',
    '*',
    '*.com',
    'a.*.test',
    '.a.test',
    'a.test.',
    '192.0.2.1:0',
    '192.0.2.1:99999',
    '::1',
    '[::1',
  ],
  ...['/a/*/', '~/a/', '(', '1KEY', '192.0.2.0/33', 'https://a.test'],
  ...[() => [], () => ({}), () => ['word'], () => [7], () => ({ path: '/a', literal: false })],
)

function containersIn(value) {
  if (typeof value !== 'object' || value === null) return []
  const inner = Object.entries(value).filter(([key]) => key !== 'ruleCallbacks')
  return [value, ...inner.flatMap(([, item]) => containersIn(item))]
}

/** Spoils, removes or adds one value, anywhere. */
function mutate(document) {
  const holder = pick(containersIn(document))
  const key = pick(Object.keys(holder))
  const change = key === undefined ? 0 : random(6)
  if (change === 0) holder[Array.isArray(holder) ? holder.length : 'nonsense'] = wrong()
  else if (change === 1 && !Array.isArray(holder)) delete holder[key]
  else holder[key] = wrong()
}

/** Where a value may have several forms, Cordon blames the whole of it, and Zod sometimes a part. */
const blamed = ({ path }) => path.join('.').replace(/(\b(allow|ask|deny)(Read|Write)\.\d+|\bproxyPortRange)\..*/, '$1')

function assertSameVerdict(schema, given) {
  const [theirs, ours] = [srt, cordon].map((from) => from[schema].safeParse(given))
  const [their, our] = [theirs, ours].map(({ error }) => [...new Set(error?.issues.map(blamed))])
  const context = inspect({ seed, schema, given, their, our: ours.error?.issues }, { depth: null })
  assert.equal(ours.success, theirs.success, context)
  if (theirs.success) assert.deepEqual(ours.data, theirs.data, context)
  // With several faults, each lists them in its own order, and they stop at different points.
  else if (their.length === 1 && our.length === 1) assert.equal(our[0], their[0], context)
  else assert.ok(our.includes(their[0]), context)
  return theirs.success
}

for (const faults of [0, 1, 3]) {
  test(`whole configurations with ${faults} changes`, () => {
    let accepted = 0
    for (let round = 0; round < ROUNDS; round++) {
      const given = whole()
      for (let count = 0; count < faults; count++) mutate(given)
      accepted += assertSameVerdict('SandboxRuntimeConfigSchema', given)
    }
    assert.ok(accepted > 0 && accepted < ROUNDS, `${accepted} were accepted`)
  })
}

test('each section alone', () => {
  const sections = {
    Network: (all) => all.network,
    Filesystem: (all) => all.filesystem,
    Credentials: (all) => all.credentials,
    CredentialFile: (all) => all.credentials?.files?.[0],
    CredentialEnvVar: (all) => all.credentials?.envVars?.[0],
    AwsPair: (all) => all.credentials?.awsPairs?.[0],
    Sigv4: (all) => all.credentials?.sigv4,
    IgnoreViolations: (all) => all.ignoreViolations,
    Ripgrep: (all) => all.ripgrep,
    Seccomp: (all) => all.seccomp,
    Git: (all) => all.git,
    Windows: (all) => all.windows,
    SrtWin: (all) => all.windows?.srtWin,
  }
  for (let round = 0; round < ROUNDS / 5; round++) {
    const all = whole()
    for (const [section, find] of Object.entries(sections)) {
      const given = find(all) ?? (random(2) ? wrong() : undefined)
      if (given && typeof given === 'object' && random(2)) mutate(given)
      assertSameVerdict(`${section}ConfigSchema`, given)
    }
  }
})

test('every fault is reported, at its own place', () => {
  const { error } = cordon.NetworkConfigSchema.safeParse({ allowedDomains: [1, 'a.test', 2, '*'], strictAllowlist: 1 })
  const places = error.issues.map(({ path }) => path.join('.')).sort()
  assert.deepEqual(places, [
    'allowedDomains.0',
    'allowedDomains.2',
    'allowedDomains.3',
    'deniedDomains',
    'strictAllowlist',
  ])
})

test('the verdicts differ only for a reason', () => {
  for (const [reason, network, byCordon] of [
    ['no connection can have such a host', { allowedDomains: ['a b.test'] }, false],
    ['a name is matched in its xn-- form', { deniedDomains: ['bücher.test'] }, false],
    ['an address has nothing beneath it', { allowedDomains: ['*.0.2.1'] }, false],
    ['no proxy speaks this protocol', { parentProxy: { http: 'ftp://a.test' } }, false],
    ["Cordon's own keys are checked, where srt drops them", { mode: 'closed' }, false],
    ['host names have no letter case', { allowedDomains: ['LocalHost'] }, true],
  ]) {
    const given = { allowedDomains: [], deniedDomains: [], ...network }
    const verdicts = [cordon, srt].map((from) => from.NetworkConfigSchema.safeParse(given).success)
    assert.deepEqual(verdicts, [byCordon, !byCordon], reason)
  }
})
