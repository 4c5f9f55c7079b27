// What is a sandbox's own stays its own, and comes back when a cleaner deletes it.
// Passes: namespaces, landlock, root
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { dirname, join } from 'node:path'
import { test } from 'node:test'
import {
  caFile,
  defer,
  fails,
  follow,
  sandbox,
  setVariables,
  succeeds,
  workspace,
  writeTree,
} from './support/index.mjs'

const leaveNote = (box) => succeeds(box.exec('echo SECRET > $TMPDIR/note && cat $TMPDIR/note >&2 && echo $TMPDIR/note'))

test('a command cannot read a sandbox that opens later, under another TMPDIR', async (t) => {
  const { outside } = workspace(t)
  const reader = (await sandbox(t)).spawn('sh', ['-c', 'echo ready; read path; cat "$path"; echo done'])
  const output = follow(reader.stdout)
  await output(/ready/)
  setVariables(t, { TMPDIR: outside })
  reader.stdin.end(`${await leaveNote(await sandbox(t))}\n`)
  assert.equal((await output(/^ready\n(.*)done/s))[1], '')
})

test("no policy opens another sandbox's folders, or Cordon's state folder", async (t) => {
  const { home } = workspace(t)
  const [note, kept] = [await leaveNote(await sandbox(t)), join(home, '.local/state/cordon/kept')]
  writeTree(home, { '.local/state/cordon/kept': 'SECRET', '.local/state/other': 'open' })
  const root = join(note, '../../..')
  for (const filesystem of [
    { disabled: true },
    { default: 'allow' },
    { allowRead: [root, note, kept], allowWrite: ['~'] },
    { allowWrite: [dirname(note), dirname(kept)] },
    { allowRead: [`${root}/*/tmp`, '~/.local/state/*'] },
  ]) {
    const box = await sandbox(t, { filesystem })
    await leaveNote(box)
    const { stdout } = await fails(box.exec(`cat ${note} ${kept} ${home}/.local/state/other`))
    assert.equal(stdout, 'open', JSON.stringify(filesystem))
    await fails(box.exec(`echo planted > ${kept}`))
    await assert.rejects(box.readFile(kept), { code: 'ERR_REFUSED' })
  }
})

test('a sandbox goes on, HTTPS included, after a cleaner has deleted its files or its whole folder', async (t) => {
  workspace(t)
  const network = { allowedDomains: ['allowed.test'], tlsTerminate: {} }
  setVariables(t, { SSL_CERT_FILE: caFile })
  const box = await sandbox(t, { home: 'private', network, filesystem: { denyWrite: ['**/*.key'] } })
  const work = 'touch ~/file $TMPDIR/file && curl -fsS https://allowed.test/ > /dev/null && echo $SSL_CERT_FILE'
  const bundle = await succeeds(box.exec(work))
  const folder = join(bundle, '../..')
  for (const deleted of [bundle, folder]) {
    fs.rmSync(deleted, { recursive: true })
    assert.equal(await succeeds(box.exec(work)), bundle)
  }
  await box.close()
  assert.equal(fs.existsSync(folder), false)
})

test('a lasting shell starts again, with its variables, after a cleaner has deleted its folder', async (t) => {
  workspace(t)
  const box = await sandbox(t)
  const shell = await box.shell()
  await shell.run('export KEPT=yes; touch $TMPDIR/file')
  assert.equal((await shell.run('true')).restarted, false)
  fs.rmSync(dirname(box.tmpdir), { recursive: true })
  const { output, restarted } = await shell.run('touch $TMPDIR/file && echo $KEPT')
  assert.deepEqual([output.trim(), restarted], ['yes', true])
})

test('logins are hidden in their usual places, where a variable moves them, and in copies', async (t) => {
  const { home, outside } = workspace(t)
  const hidden = {
    '.codex/auth.json': 'SECRET',
    '.gemini/oauth_creds.json': 'SECRET',
    '.cache/huggingface/stored_tokens': 'SECRET',
    '.claude.json.backup.17': 'SECRET',
    '.netrc~': 'SECRET',
    '.npmrc-work': '//host.test/:_authToken=SECRET',
    '.yarnrc.yml.bak': 'npmAuthToken: SECRET',
    '.cargo/credentials.toml.bak': 'SECRET',
    '.yarnrc.yml': 'npmAuthToken: SECRET',
    '.config/pip/pip.conf': '[global]\nindex-url = https://me:SECRET@other.test/',
    '../outside/config/gh/hosts.yml': 'SECRET',
    '../outside/cargo/credentials.toml': 'SECRET',
    '../outside/cluster': 'SECRET',
  }
  const open = {
    '.npmrc-plain': '# open',
    '.codex/AGENTS.md': 'open',
    '.cargo/config.toml': '# open',
    '../outside/cargo/env': 'open',
  }
  writeTree(home, { ...hidden, ...open })
  setVariables(t, {
    XDG_CONFIG_HOME: join(outside, 'config'),
    CARGO_HOME: join(outside, 'cargo'),
    KUBECONFIG: `${outside}/absent:${outside}/cluster`,
  })
  const box = await sandbox(t)
  for (const name of Object.keys(hidden)) await fails(box.exec(['grep', 'SECRET', join(home, name)]), name)
  for (const name of Object.keys(open)) await succeeds(box.exec(['grep', 'open', join(home, name)]))
  const policy = { filesystem: { allowRead: ['~/.codex/auth.json'] }, env: { keep: ['KUBECONFIG'] } }
  assert.equal(await succeeds(box.exec(`cat ~/.codex/auth.json ${outside}/cluster`, { policy })), 'SECRETSECRET')
})

test('a command cannot uncover a copy of a login by making its folder impossible to list', async (t) => {
  const { home } = workspace(t)
  writeTree(home, { '.cargo/credentials.toml.bak': 'SECRET', '.cargo/env': 'open' })
  const box = await sandbox(t, { filesystem: { allowWrite: ['~/.cargo'] } })
  const cargo = join(home, '.cargo')
  const readBoth = async () => (await box.exec(['cat', `${cargo}/credentials.toml.bak`, `${cargo}/env`])).stdout
  assert.equal(await readBoth(), 'open')
  await succeeds(box.exec(['chmod', '300', cargo]))
  defer(t, () => fs.chmodSync(cargo, 0o700))
  // Root's host can list it all the same.
  if (process.getuid() === 0) assert.equal(await readBoth(), 'open')
  else await assert.rejects(readBoth(), { message: /\.cargo" cannot be read.*chmod/ })
})
