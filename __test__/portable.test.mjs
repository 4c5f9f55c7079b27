// The main job, on loopback alone, so that it runs on every platform.
// Passes: namespaces, landlock, root, portable
import assert from 'node:assert/strict'
import http from 'node:http'
import { test } from 'node:test'
import { fails, listen, sandbox, succeeds, workspace } from './support/index.mjs'

test('a command writes where it is allowed to, and nowhere else', async (t) => {
  const { read, exists } = workspace(t, { 'locked/file': 'old' })
  const box = await sandbox(t, { filesystem: { allowWrite: ['.'], denyWrite: ['locked'] } })
  await succeeds(box.exec('echo new > made'))
  await fails(box.exec('echo new > ../outside/made'))
  await fails(box.exec('echo new > locked/file'))
  await fails(box.exec('echo new > .bashrc'))
  assert.deepEqual([read('made'), exists('../outside/made'), read('locked/file')], ['new\n', false, 'old'])
})

test('a hidden file cannot be read, and its neighbour can', async (t) => {
  workspace(t, { 'secrets/key': 'hidden', notes: 'plain' })
  const box = await sandbox(t, { filesystem: { denyRead: ['secrets'] } })
  assert.equal(await succeeds(box.exec('cat notes')), 'plain')
  assert.equal((await fails(box.exec('cat secrets/key'))).stdout, '')
})

test('a command reaches the listed server, and no other', async (t) => {
  workspace(t)
  const reached = []
  const serve = (name) =>
    http.createServer((_, response) => {
      reached.push(name)
      response.end(name)
    })
  const [listed, unlisted] = [await listen(t, serve('listed')), await listen(t, serve('unlisted'))]
  const box = await sandbox(t, { network: { allowedDomains: [`127.0.0.1:${listed}`] } })
  assert.equal(await succeeds(box.exec(`curl -fsS --noproxy '' http://127.0.0.1:${listed}`)), 'listed')
  await fails(box.exec(`curl -fsS --noproxy '' http://127.0.0.1:${unlisted}`))
  await fails(box.exec(`curl -fsS --noproxy '*' http://127.0.0.1:${unlisted}`))
  assert.deepEqual(reached, ['listed'])
})

test('streams, status and variables pass through', async (t) => {
  workspace(t)
  const box = await sandbox(t)
  const { stdout, stderr, exitCode } = await box.exec('cat; echo "$WORD" >&2; exit 7', {
    input: 'in',
    env: { WORD: 'a b' },
  })
  assert.deepEqual({ stdout, stderr, exitCode }, { stdout: 'in', stderr: 'a b\n', exitCode: 7 })
})
