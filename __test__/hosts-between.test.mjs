// What needs root to set up or to see: a masked /proc, a device, a debugger.
// Passes: root
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { test } from 'node:test'
import { cli, fails, run, sandbox, succeeds, workspace, writeTree } from './support/index.mjs'

const TRIES = `echo x > file && echo wrote; echo x > .bashrc; echo x > ../outside/file; kill -0 ${process.pid} && echo signalled; true`

test('where /proc is masked, enableWeakerNestedSandbox keeps the other namespaces', async (t) => {
  const { root, work, outside } = workspace(t)
  const masked = ['unshare', '-m', 'sh', '-c', 'mount --bind /dev/null /proc/uptime && exec "$@"', 'sh']
  const own = fs.readlinkSync('/proc/self/ns/net')
  for (const enableWeakerNestedSandbox of [false, true]) {
    writeTree(root, {
      'settings.json': JSON.stringify({ enableWeakerNestedSandbox, filesystem: { allowWrite: ['.'] } }),
    })
    const inside = (text) => succeeds(run([...masked, cli, '-s', `${root}/settings.json`, '-c', text]))
    assert.equal(await inside(TRIES), 'wrote')
    assert.equal((await inside('readlink /proc/self/ns/net')) !== own, enableWeakerNestedSandbox)
    assert.deepEqual([fs.readdirSync(work), fs.readdirSync(outside)], [['file'], []])
  }
})

test('allowDevices passes a device in', async (t) => {
  workspace(t)
  const look = 'test -c /dev/kmsg'
  await fails((await sandbox(t)).exec(look))
  await succeeds((await sandbox(t, { filesystem: { allowDevices: ['/dev/kmsg'] } })).exec(look))
})

test("a debugger can trace the command's own child", async (t) => {
  workspace(t)
  const tracing = `import ctypes, os, time
child = os.fork() or time.sleep(60)
assert ctypes.CDLL(None).ptrace(16, child, 0, 0) == 0
assert os.WIFSTOPPED(os.waitpid(child, 0)[1])
open(f'/proc/{child}/mem', 'rb')
assert ctypes.CDLL(None).ptrace(16, os.getppid(), 0, 0) == -1`
  await succeeds((await sandbox(t)).exec(['python3', '-c', tracing]))
})
