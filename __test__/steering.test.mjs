// Nothing that one command leaves behind, or does meanwhile, gives another more than the policy does.
// Passes: namespaces, landlock, root
import assert from 'node:assert/strict'
import { execSync } from 'node:child_process'
import fs from 'node:fs'
import http from 'node:http'
import { join } from 'node:path'
import { test } from 'node:test'
import {
  defer,
  fails,
  isLandlock,
  isRoot,
  listen,
  sandbox,
  succeeds,
  until,
  workspace,
  writeTree,
} from './support/index.mjs'

const python = (code) => ['python3', '-c', code]
const writable = (more) => ({ filesystem: { allowWrite: ['.'], ...more } })

test('a link planted at an allow entry opens nothing', async (t) => {
  const { outside, exists } = workspace(t)
  const box = await sandbox(t, { filesystem: { allowWrite: ['*.log', 'result.txt'] } })
  await succeeds(box.exec(`ln -s ${outside} '*.log' && ln -s ${outside} spare.log`))
  await fails(box.exec(`ln -s ${outside} result.txt`))
  await fails(box.exec('mv -T spare.log result.txt'))
  await fails(box.exec(`echo x > ${outside}/f`))
  await succeeds(box.exec('echo x > result.txt && echo x > build.log'))
  assert.equal(exists('../outside/f'), false)
})

test('a repository that is a writable root stays one without its HEAD', async (t) => {
  workspace(t)
  execSync('git init -q --bare store')
  const box = await sandbox(t, { filesystem: { allowWrite: ['store'] } })
  await succeeds(box.exec('mv store/HEAD store/H && mv store/objects store/o'))
  await fails(box.exec('echo x > store/hooks/post-update'))
})

test('a root that is made to look like a repository is still searched', async (t) => {
  workspace(t, { 'site.git/main/app/.bashrc': '' })
  const box = await sandbox(t, { filesystem: { allowWrite: ['site.git/main'] } })
  await succeeds(box.exec('mkdir site.git/main/commondir'))
  await succeeds(box.exec('echo x > site.git/main/app/file'))
  await fails(box.exec('echo x > site.git/main/app/.bashrc'))
})

test('a repository with no hooks folder stays one without its HEAD', async (t) => {
  workspace(t)
  execSync('git init -q --bare --template= store && sed -i "1i # a remark" store/config')
  const box = await sandbox(t, { filesystem: { allowWrite: ['store'] } })
  await succeeds(box.exec('mv store/HEAD store/H'))
  await fails(box.exec('echo x >> store/config'))
})

test('a repository under .claude is found', async (t) => {
  workspace(t)
  execSync('git init -q .claude/clone')
  const box = await sandbox(t, writable())
  await succeeds(box.exec('echo x > .claude/clone/file'))
  await fails(box.exec('echo x >> .claude/clone/.git/config'))
})

test("the way from a .git file to its repository's config cannot be changed", async (t) => {
  const { read } = workspace(t, { link: { link: 'a/b/c/d' }, '.git': 'gitdir: link/store/worktrees/one\n' })
  execSync('git init -q --bare a/b/c/d/store')
  writeTree('a/b/c/d/store/worktrees/one', { commondir: '../..\n' })
  const box = await sandbox(t, writable())
  await succeeds(box.exec('echo x > link/store/description && touch link/store/worktrees/one/config'))
  await fails(box.exec('rm link'))
  await fails(box.exec('echo x > link/store/config'))
  assert.match(read('link/store/config'), /^\[core\]/)
})

test("a long chain of git's pointers is followed to its end", async (t) => {
  const chain = Array.from({ length: 8000 }, (_, n) => [`a/b/c/worktrees/${n}/commondir`, `../${n + 1}`])
  const last = 'a/b/c/worktrees/8000'
  workspace(t, { ...Object.fromEntries(chain), [`${last}/config`]: '', '.git': 'gitdir: a/b/c/worktrees/0' })
  const box = await sandbox(t, writable())
  assert.deepEqual(
    ['other', 'config'].map((name) => box.check({ write: `${last}/${name}` }).allowed),
    [true, false],
  )
})

test('a pointer through more links than git follows leads nowhere', async (t) => {
  const tooMany = `../../${'l/'.repeat(40)}`
  workspace(t, {
    ...Object.fromEntries(['l', 'a', 'b'].map((name) => [`.git/${name}`, { link: '.' }])),
    '.git/worktrees/a/commondir': `${tooMany}a`,
    '.git/worktrees/b/commondir': `${tooMany}b`,
  })
  const box = await sandbox(t, writable())
  await succeeds(box.exec('echo x > .git/description'))
  await fails(box.exec('echo x > .git/config'))
})

test("closing a worktree's share of the repository does not hide the worktree", async (t) => {
  const top = 'a/b/c/task'
  const { path } = workspace(t, {
    '.git/worktrees/task/commondir': '../..',
    '.git/worktrees/task/gitdir': `../../../${top}/.git`,
    [`${top}/.git`]: 'gitdir: ../../../.git/worktrees/task',
  })
  const box = await sandbox(t, writable({ allowGitConfig: true }))
  for (const [mode, folder] of [
    ['0', '.git/worktrees/task'],
    ['400', '.git/worktrees/task'],
    ['300', '.git/worktrees'],
  ]) {
    await succeeds(box.exec(`chmod ${mode} ${folder}`))
    const writing = box.exec(`echo x > ${top}/.mcp.json`)
    const refused = isRoot ? fails(writing) : assert.rejects(writing, { message: /worktrees.*chmod/ })
    await refused.finally(() => fs.chmodSync(path(folder), 0o755))
  }
})

test('closing a folder does not hide the project in it from the search', async (t) => {
  const { work, path } = workspace(t, { 'a/b/c/d/project/.bashrc': '' })
  const box = await sandbox(t, { cwd: 'a/b/c/d/project', filesystem: { allowWrite: [work] } })
  await succeeds(box.exec(`chmod 0 ${path('a/b/c/d')}`))
  defer(t, () => fs.chmodSync(path('a/b/c/d'), 0o755))
  const writing = box.exec('chmod 755 a/b/c/d; echo x > a/b/c/d/project/.bashrc', { cwd: work })
  if (isRoot) await fails(writing)
  else await assert.rejects(writing, { code: 'ERR_UNSUPPORTED', message: /c\/d.*chmod/ })
})

test('no submodule or worktree folder can be prepared, with or without the broker', async (t) => {
  const { exists } = workspace(t)
  execSync('git init -q . && mkdir .git/modules && git init -q --bare .git/modules/libs/known')
  for (const absentNames of ['broker', 'placeholders']) {
    const box = await sandbox(t, writable({ absentNames }))
    await succeeds(box.exec('echo x > .git/modules/libs/known/description'))
    for (const file of ['modules/libs/new/config', 'modules/libs/known/commondir', 'worktrees/new/commondir']) {
      await fails(box.exec(`mkdir -p $(dirname .git/${file}) && echo x > .git/${file}`), file)
      assert.equal(exists(`.git/${file}`), false)
    }
  }
})

test('a folder that holds a hidden match cannot move', async (t) => {
  workspace(t, { 'app/.env': 'secret', 'plain/file': '' })
  const box = await sandbox(t, writable({ denyRead: ['**/.env'] }))
  await succeeds(box.exec('mv plain moved'))
  await fails(box.exec('mv app elsewhere'))
})

test('closing a folder does not make a rule miss its link', async (t) => {
  const { outside, path } = workspace(t, { 'conf/key': { link: '../../outside/key' }, '../outside/key': 'secret' })
  const box = await sandbox(t, writable({ denyRead: ['conf/key'] }))
  await succeeds(box.exec('chmod 0 conf'))
  defer(t, () => fs.chmodSync(path('conf'), 0o755))
  const reading = box.exec(`cat ${outside}/key`)
  if (isRoot) await fails(reading)
  else await assert.rejects(reading, { code: 'ERR_UNSUPPORTED', message: /conf.*chmod/ })
})

test('nor does it uncover a match under an allow, or what a link, a hook or an include in it leads to', async (t) => {
  const secrets = { 'shown/.env': 'secret', 'linking/.env': { link: '../target' }, target: 'secret' }
  const { path, read } = workspace(t, { ...secrets, script: '', included: '', plain: 'open', 'fixture/file': '' })
  execSync('git init -q hooked && ln -s ../../../script hooked/.git/hooks/pre-commit')
  execSync('git init -q including && git -C including config include.path ../../included')
  const policy = writable({ allowRead: ['shown'], denyRead: ['**/.env'] })
  const attempts = 'chmod 755 shown; cat shown/.env target plain; echo planted | tee script included > /dev/null'
  async function expectWhileClosed(box, folder, mode, isRefused) {
    fs.chmodSync(path(folder), mode)
    const opening = box ?? sandbox(t, policy)
    const running = (async () => (await opening).exec(attempts))().finally(() => fs.chmodSync(path(folder), 0o755))
    if (isRefused && !isRoot) await assert.rejects(running, { message: new RegExp(`${folder}" cannot be .*chmod`) })
    else assert.deepEqual([(await running).stdout, read('script'), read('included')], ['open', '', ''])
  }
  const box = await sandbox(t, policy)
  await expectWhileClosed(box, 'fixture', 0, false)
  for (const folder of ['shown', 'linking', 'hooked', 'including']) {
    await expectWhileClosed(box, folder, 0, true)
    await expectWhileClosed(undefined, folder, 0o300, true)
  }
})

test('a protected link to the root does not close the workspace', async (t) => {
  workspace(t, { 'cloned/.bashrc': { link: '/' } })
  const box = await sandbox(t, writable())
  await succeeds(box.exec('echo x > file'))
  await fails(box.exec('rm cloned/.bashrc'))
})

test('a file given as a stream keeps its mode', async (t) => {
  const { outside } = workspace(t)
  writeTree(outside, { input: 'text' })
  const [input, { mode }] = [fs.openSync(join(outside, 'input')), fs.statSync(join(outside, 'input'))]
  defer(t, () => fs.closeSync(input))
  const box = await sandbox(t, writable())
  const status = async (code) =>
    (await box.spawn('python3', ['-c', `import os\n${code}`], { stdio: [input, 'ignore', 'ignore'] }).exited).exitCode
  assert.equal(await status('assert os.read(0, 9) == b"text"; os.fchmod(os.open("own", os.O_CREAT), 0o600)'), 0)
  assert.equal(await status('os.fchmod(0, 0o4777)'), 1)
  // It asks for the mode that the device has, so that a failure of the guard changes nothing.
  assert.equal(await status('os.fchmod(1, os.fstat(1).st_mode)'), 1)
  assert.equal(fs.statSync(join(outside, 'input')).mode, mode)
})

test('a file given as a stream keeps its times, unless it may be written', async (t) => {
  const { outside } = workspace(t)
  writeTree(outside, { input: 'text', log: '' })
  const [input, log] = [fs.openSync(join(outside, 'input')), fs.openSync(join(outside, 'log'), 'a')]
  defer(t, () => [input, log].map((file) => fs.closeSync(file)))
  const box = await sandbox(t, writable())
  const backdate = async (number, stdio) =>
    (await box.spawn('python3', ['-c', `import os; os.utime(${number}, (5, 5))`], { stdio }).exited).exitCode
  assert.equal(await backdate(1, ['ignore', log, 'ignore']), 0)
  assert.equal(await backdate(0, [input, 'ignore', 'ignore']), 1)
  assert.equal(fs.fstatSync(log).mtimeMs, 5000)
  assert.equal(await backdate(0, [input, log, 'ignore']), 1)
  assert.notEqual(fs.fstatSync(input).mtimeMs, 5000)
})

test('no core file is written where the broker alone holds a rule', async (t) => {
  workspace(t)
  assert.equal(await succeeds((await sandbox(t, writable({ denyWrite: ['**/core'] }))).exec('ulimit -Hc')), '0')
})

test("a command cannot lower init's limits", async (t) => {
  workspace(t)
  const box = await sandbox(t)
  const lower = (pid) =>
    box.exec(python(`import os, resource; resource.prlimit(${pid}, resource.RLIMIT_NOFILE, (20, 20))`))
  await succeeds(lower('os.getpid()'))
  await fails(lower('os.getppid()'))
})

test("one command cannot borrow another's grant", async (t) => {
  const { read, exists } = workspace(t)
  const port = await listen(
    t,
    http.createServer((_, response) => response.end('reached')),
  )
  const box = await sandbox(t, writable())
  const fetch = (proxy) => `curl -fsS --noproxy '' -x "${proxy}" http://127.0.0.1:${port}/`
  const script = `${fetch('$HTTP_PROXY')} > got; echo "\${HTTP_PROXY##*:}" > draft; mv draft port; sleep 600`
  box.spawn('sh', ['-c', script], { stdio: 'ignore', policy: { network: { allowedDomains: [`127.0.0.1:${port}`] } } })
  await until(() => exists('port'))
  assert.equal(read('got'), 'reached')
  await fails(box.exec(fetch(`http://localhost:${read('port').trim()}`)))
})

test('a signal handler interrupts an open that waits for a FIFO', async (t) => {
  workspace(t)
  const box = await sandbox(t, writable())
  const waiting =
    'import os, signal, sys\nos.mkfifo("f")\nsignal.signal(signal.SIGALRM, lambda *_: sys.exit(5))\nsignal.alarm(1)\nopen("f", "w")'
  assert.equal((await box.exec(python(waiting))).exitCode, 5)
})

test('a Landlock layer that is turned down is warned of once', async (t) => {
  const { read } = workspace(t)
  const box = await sandbox(t, { auditLog: 'log', ...writable(isLandlock ? {} : { denyWrite: ['*.pem'] }) })
  const adding =
    'import ctypes\nc = ctypes.CDLL(None, use_errno=True)\nfor _ in range(50): c.syscall(446, -1, 0)\nprint(ctypes.get_errno())'
  assert.equal(await succeeds(box.exec(python(adding))), '95')
  assert.equal(read('log').match(/"type":"warning"/g).length, 1)
})
