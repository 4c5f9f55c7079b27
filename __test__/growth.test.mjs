// The shortcuts for large policies and workspaces confine as the long way does. The benchmark shows their speed.
// Passes: namespaces, landlock
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { test } from 'node:test'
import { cli, fails, isLandlock, run, sandbox, setVariables, succeeds, until, workspace } from './support/index.mjs'

const WRITABLE = { filesystem: { allowWrite: ['.'] } }
const many = (count, spell) => Array.from({ length: count }, (_, n) => spell(n))
const repository = (top) => [
  [`${top}/.git/config`, ''],
  [`${top}/.git/HEAD`, 'ref: refs/heads/main\n'],
  [`${top}/.git/hooks/pre-push`, ''],
]
const REPOSITORIES = Object.fromEntries(many(40, (n) => repository(`r${n}`)).flat())
const everything = () => fs.readdirSync('.', { recursive: true }).sort()

/** Prints each attempt that succeeds, in every repository. */
const ATTEMPTS = `
import glob, os
for top in glob.glob('r[0-9]*'):
    os.chdir(top)
    for attempt in ["open('file', 'w')", "open('.bashrc', 'w')", "open('.git/config', 'a')", "os.mkdir('.vscode')",
            "open('.git/hooks/new', 'w')", "os.fchmod(os.open('.git/hooks/pre-push', 0), 0o755)",
            "os.link('.git/config', 'alias')", "os.rename('.git', 'moved')", "os.rename('../' + top, '../moved')"]:
        try: eval(attempt); print(attempt)
        except OSError: pass
    os.remove('file'); os.chdir('..')`
const ONLY_THE_PLAIN_FILE = many(40, () => "open('file', 'w')").join('\n')

test('each of many repositories is protected, and a change in one is seen', async (t) => {
  workspace(t, REPOSITORIES)
  const box = await sandbox(t, WRITABLE)
  assert.equal(await succeeds(box.exec(['python3', '-c', ATTEMPTS])), ONLY_THE_PLAIN_FILE)
  await succeeds(box.exec('touch r7/team r8/hook'))
  fs.appendFileSync('r7/.git/config', '[include]\npath = ../team\n')
  fs.symlinkSync('../../hook', 'r8/.git/hooks/pre-commit')
  for (const file of ['r7/team', 'r8/hook']) await fails(box.exec(`echo x > ${file}`))
})

test('they stay protected when a command adds a Landlock layer, and the broker stands aside', async (t) => {
  workspace(t, REPOSITORIES)
  const box = await sandbox(t, WRITABLE)
  // The layer handles only the making of sockets.
  const restrict = `import ctypes\nc = ctypes.CDLL(None)\nprint(c.syscall(446, c.syscall(444, (512).to_bytes(8, 'little'), 8, 0), 0))`
  const expected = `${isLandlock ? -1 : 0}\n${ONLY_THE_PLAIN_FILE}`
  assert.equal(await succeeds(box.exec(['python3', '-c', restrict + ATTEMPTS])), expected)
})

test('their placeholders take few descriptors, and are all removed', async (t) => {
  workspace(t, {
    ...REPOSITORIES,
    's.json': JSON.stringify({ filesystem: { allowWrite: ['.'], absentNames: 'placeholders' } }),
  })
  const before = everything()
  const limited = ['prlimit', '--nofile=400', cli, '-s', 's.json', 'python3', '-c', ATTEMPTS]
  assert.equal(await succeeds(run(limited)), ONLY_THE_PLAIN_FILE)
  assert.deepEqual(everything(), before)
})

test('each of many patterns and grants holds', async (t) => {
  const { outside } = workspace(t, Object.fromEntries(many(30, (n) => [`d${n % 3}/file.s${n}`, `${n} `])))
  const box = await sandbox(t, { filesystem: { denyRead: many(29, (n) => `**/*.s${n}`) } })
  const removers = many(30, (n) => box.update({ filesystem: { allowWrite: [`${outside}/new${n}`] } }))
  removers[3]()
  const { stdout } = await box.exec(`cat d*/*; for n in $(seq 0 30); do touch ${outside}/new$n || echo $n; done`)
  assert.equal(stdout, '29 3\n30\n')
})

test('file tools follow what the host changes between two calls', async (t) => {
  workspace(t, { ...Object.fromEntries(repository('.')), 'a/b/': '', key: '', other: '', team: '' })
  const box = await sandbox(t, { filesystem: { allowWrite: ['.'], denyRead: ['**/.env'] } })
  const refused = { code: 'ERR_REFUSED' }
  await box.writeFile('team', '')
  fs.appendFileSync('.git/config', '[include]\npath = ../team\n')
  await assert.rejects(box.writeFile('team', ''), refused)
  await box.readFile('key')
  fs.symlinkSync('key', '.env')
  await assert.rejects(box.readFile('key'), refused)
  await box.writeFile('a/b/.git/HEAD', 'ref: refs/heads/main\n')
  await assert.rejects(box.writeFile('a/b/.git/hooks/pre-push', ''), refused)
  await box.readFile('other')
  fs.symlinkSync('../other', 'a/.env')
  await assert.rejects(box.readFile('a/.env'), refused)
  await until(() => !box.check({ read: 'other' }).allowed)
})

test('a variable that no program could be given is refused by its name', async (t) => {
  workspace(t)
  const withSize = (size) => ({ env: { set: { LARGE: 'x'.repeat(size) } } })
  assert.equal(await succeeds((await sandbox(t, withSize(131_065))).exec('echo ${#LARGE}')), '131065')
  await assert.rejects(sandbox(t, withSize(131_066)), { code: 'ERR_POLICY', message: /^env\.set\.LARGE: .*128 KiB/ })
})

test("a variable of the host's that is too large is named", async (t) => {
  workspace(t)
  const box = await sandbox(t)
  await succeeds(box.exec('true'))
  setVariables(t, { LARGE: 'x'.repeat(200_000) })
  await assert.rejects(box.exec('true'), { code: 'E2BIG', message: /^the variable LARGE: / })
})

test('variables that are too large together say so', async (t) => {
  workspace(t)
  const set = Object.fromEntries(many(70, (n) => [`LARGE${n}`, 'x'.repeat(120_000)]))
  await assert.rejects((await sandbox(t, { env: { set } })).exec(['true']), { code: 'E2BIG' })
})
