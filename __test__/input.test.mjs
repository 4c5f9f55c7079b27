// What a caller gives is understood or refused by its path, and never reads as empty.
// Passes: namespaces, portable
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { pathToFileURL } from 'node:url'
import { runInNewContext } from 'node:vm'
import cordon from '../index.js'
import { defer, sandbox, succeeds, workspace } from './support/index.mjs'

const { SandboxManager } = cordon

test('a deny holds however it is spelt in JavaScript', async (t) => {
  const { path } = workspace(t, { 'a secret': 'text', open: 'text' })
  const filesystem = { denyRead: ['a secret'] }
  class WithGetter {
    #files = filesystem
    get filesystem() {
      return this.#files
    }
    describe() {}
  }
  const spellings = {
    set: { filesystem: { denyRead: new Set(['a secret']) } },
    map: new Map([['filesystem', new Map(Object.entries(filesystem))]]),
    url: { filesystem: { denyRead: [pathToFileURL(path('a secret'))] } },
    inherited: Object.create({ filesystem }),
    bare: Object.assign(Object.create(null), { filesystem }),
    getter: new WithGetter(),
    hidden: Object.defineProperties({}, { filesystem: { get: () => filesystem }, __esModule: { value: true } }),
    hiddenList: { filesystem: Object.defineProperty({}, 'denyRead', { value: ['a secret'] }) },
    proxy: new Proxy({ filesystem: { denyRead: new Proxy(['a secret'], {}) } }, {}),
    realm: runInNewContext("({ filesystem: { denyRead: ['a secret'] } })"),
    toJSON: { toJSON: () => ({ filesystem }) },
  }
  for (const [name, policy] of Object.entries(spellings)) {
    const box = await sandbox(t, policy)
    assert.deepEqual(
      [box.check({ read: 'a secret' }).allowed, box.check({ read: 'open' }).allowed],
      [false, true],
      name,
    )
  }
})

test('what is not data is refused with its path', async (t) => {
  workspace(t)
  class Opaque {
    describe() {}
  }
  const [box, promise] = [await sandbox(t), Promise.resolve({})]
  // biome-ignore lint/suspicious/noThenProperty: a promise of another library
  const thenable = { then() {} }
  for (const [policy, message] of [
    [promise, /^the policy: .*promise/],
    [{ filesystem: thenable }, /^filesystem: .*promise/],
    [{ filesystem: { denyRead: promise } }, /^filesystem\.denyRead: .*promise/],
    [{ filesystem: { denyRead: ['a', /b/] } }, /^filesystem\.denyRead\[1\]: .*RegExp/],
    [{ filesystem: { denyRead: [new URL('https://a.test/')] } }, /^filesystem\.denyRead\[0\]: .*URL/],
    [{ filesystem: { denyRead: Array(4e9) } }, /^filesystem\.denyRead: a list may have/],
    [{ filesystem: new Opaque() }, /^filesystem: .*class/],
    [{ network: new WeakMap() }, /^network: .*WeakMap/],
    [{ limits: { timeoutMs: 5n } }, /^limits\.timeoutMs: .*BigInt/],
    [{ filesystem: () => ({}) }, /^filesystem/],
    [{ network: { filterRequest: { $callback: 0 } } }, /^network\.filterRequest: /],
  ]) {
    await assert.rejects(cordon.createSandbox(policy), { code: 'ERR_POLICY', message })
    assert.throws(() => box.update(policy), { code: 'ERR_POLICY' })
    await assert.rejects(box.exec('true', { policy }), { code: 'ERR_POLICY' })
  }
  for (const options of [promise, { env: new Map([['A', 'b']]) }, { env: { A: promise } }, { limits: promise }]) {
    await assert.rejects(box.exec('true', options), { code: 'ERR_POLICY' })
  }
  await assert.rejects(cordon.createSandbox({}, promise), { code: 'ERR_POLICY', message: /^callbacks/ })
  await succeeds(box.exec('true', { policy: {} }))
})

test('SandboxManager refuses such a value where it could restrict, and only there', async (t) => {
  workspace(t)
  defer(t, () => SandboxManager.reset())
  const promise = Promise.resolve([])
  const config = { network: { allowedDomains: [] }, filesystem: { denyRead: [] } }
  for (const [given, message] of [
    [promise, /promise/],
    [{ ...config, filesystem: promise }, /filesystem/],
    [{ ...config, filesystem: { denyRead: promise } }, /filesystem\.denyRead/],
    [{ ...config, network: { allowedDomains: promise } }, /network\.allowedDomains/],
    [{ ...config, credentials: { files: [promise] } }, /credentials\.files/],
  ]) {
    await assert.rejects(SandboxManager.initialize(given), { code: 'ERR_POLICY', message })
  }
  await SandboxManager.initialize({ ...config, loadedAt: new Date() })
  await assert.rejects(SandboxManager.wrapWithSandbox('true', undefined, promise), { code: 'ERR_POLICY' })
  assert.throws(() => SandboxManager.registerCommandNetworkLists('x'.repeat(22), promise), { code: 'ERR_POLICY' })
  assert.equal(cordon.SandboxRuntimeConfigSchema.safeParse({ ...config, network: promise }).success, false)
})

test('variables keep their values, whatever their names', async (t) => {
  workspace(t)
  const box = await sandbox(t, { env: { set: { when: 'now' } } })
  const env = Object.assign(Object.create({ INHERITED: 'too' }), { ruleCallbacks: 'and' })
  assert.equal(await succeeds(box.exec('echo $when $ruleCallbacks $INHERITED', { env })), 'now and too')
})
