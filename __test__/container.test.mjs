// The container level, under a runtime that shares the kernel and under one that has its own.
// Passes: root
import assert from 'node:assert/strict'
import { execFileSync, spawn } from 'node:child_process'
import { createHash, randomBytes } from 'node:crypto'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import net from 'node:net'
import { release, tmpdir } from 'node:os'
import { join } from 'node:path'
import { test } from 'node:test'
import cordon from '../index.js'
import { onHost, REPOSITORY, WITH_GIT } from './support/git.mjs'
import { IMAGE, importImage } from './support/image.mjs'
import * as lab from './support/index.mjs'
import { echoed, statusOf } from './support/inspection.mjs'

const { cli, defer, fails, follow, listen, run, setVariables, succeeds, until, workspace } = lab
const isInstalled = (name) => process.env.PATH.split(':').some((folder) => fs.existsSync(join(folder, name)))
const lacking = (...names) => names.filter((name) => !isInstalled(name)).join(' and ')
const skipWithout = (...names) => ({ skip: lacking(...names) !== '' && `needs ${lacking(...names)}` })
const NEEDS = ['podman', 'busybox', 'runc']
if (!lacking(...NEEDS)) Object.assign(process.env, importImage(fs.mkdtempSync(join(tmpdir(), 'engine-'))))

const WRITABLE = { filesystem: { allowWrite: ['.'] } }
const HOST_TOOLS = { filesystem: { allowRead: ['/usr'] } }
const containers = () => execFileSync('podman', ['ps', '-aq'], { encoding: 'utf8' }).split('\n').filter(Boolean)

async function open(t, container, ...layers) {
  const box = await cordon.createSandbox([{ container: { image: IMAGE, ...container } }, ...layers])
  defer(t, () => box.close({ graceMs: 0 }))
  assert.equal(box.enforcement.backend, 'container')
  return box
}

/** The names of the tries that succeed. */
async function working(box, tries) {
  const lines = Object.entries(tries).map(([name, text]) => `(${text}) >/dev/null 2>&1 && echo ${name}`)
  return (await box.exec(lines.join('\n'))).stdout.trim().split('\n')
}

function warningsOf(t) {
  const warnings = []
  const keep = ({ message }) => warnings.push(message)
  process.on('warning', keep)
  defer(t, () => process.off('warning', keep))
  return warnings
}

for (const runtime of ['runc', 'runsc']) {
  const check = (title, body) => test(`${runtime}: ${title}`, skipWithout(...NEEDS, runtime), body)
  const inImage = (t, ...layers) => open(t, { runtime }, ...layers)

  check('the file rules hold, and nothing is left after close', async (t) => {
    const { work, outside, read } = workspace(t, { '.env': 'SECRET', 'keys/a': 'SECRET', 'keys/open': 'x', kept: '' })
    lab.writeTree(outside, { 'shown/a': 'x', unnamed: 'x' })
    await onHost('git init -q . && git init -q deep/er')
    await listen(t, net.createServer(), join(outside, 'shown/host.sock'))
    const before = fs.readdirSync(work, { recursive: true })
    const box = await inImage(t, cordon.presets.default, {
      filesystem: {
        denyRead: ['.env', 'keys', 'later'],
        allowRead: ['keys/open', `${outside}/shown`],
        denyWrite: ['kept'],
      },
    })
    const allowed = {
      image: 'grep in-image /marker && test "$FROM_IMAGE" = yes',
      write: `echo made > ${work}/f`,
      reopened: 'cat keys/open',
      named: `cat ${outside}/shown/a`,
      folders: 'touch /dev/shm/a /tmp/a "$TMPDIR/a" "$HOME/a" .git/a && rm .git/a',
      powerless: String.raw`grep -c '^Cap\(Eff\|Prm\|Bnd\):.0*$' /proc/self/status | grep 3`,
    }
    const refused = {
      root: 'touch /bin/new',
      own: 'touch /.cordon/cordon',
      unnamed: `cat ${outside}/unnamed`,
      readOnly: `touch ${outside}/shown/b`,
      socket: `test -S ${outside}/shown/host.sock`,
      secret: 'cat .env keys/a | grep SECRET',
      hiddenAbsent: 'echo x > later',
      denied: 'echo x > kept',
      removed: 'rm kept',
      linked: 'ln kept other',
      hook: 'echo x > .git/hooks/pre-commit',
      nested: 'echo x >> deep/er/.git/config',
      absent: 'echo x > .mcp.json',
      moved: 'mv .git gone',
      movedAbove: 'mv deep gone',
      init: 'cat /dev/null < /proc/$PPID/mem',
      mark: 'ulimit -m 1000',
      guest: 'kill -STOP 1',
    }
    assert.deepEqual(await working(box, { ...allowed, ...refused }), Object.keys(allowed))
    assert.equal((await succeeds(box.exec('uname -r'))) === release(), runtime === 'runc')
    assert.equal(await succeeds(box.exec('ls /tmp/a')), '/tmp/a')
    assert.equal(containers().length, 1)
    await box.close()
    assert.deepEqual([containers(), read('f'), read('kept')], [[], 'made\n', ''])
    assert.deepEqual(fs.readdirSync(work, { recursive: true }).toSorted(), [...before, 'f'].toSorted())
  })

  check('the gate is the only way out, and it inspects and masks', async (t) => {
    workspace(t)
    setVariables(t, { SSL_CERT_FILE: lab.caFile, TOKEN: 'real-secret-value' })
    const serve = (_, response) => response.end('on the host')
    const [listed, unlisted] = [await listen(t, http.createServer(serve)), await listen(t, http.createServer(serve))]
    const box = await inImage(t, HOST_TOOLS, {
      env: { inherit: 'all' },
      network: { allowedDomains: ['api.test', `localhost:${listed}`], tlsTerminate: {}, denyRead: ['api.test/no'] },
      credentials: { envVars: [{ name: 'TOKEN', mode: 'mask' }] },
    })
    const { headers } = await echoed(box, '-H "X-Token: $TOKEN" https://api.test/echo')
    assert.equal(headers['x-token'], 'real-secret-value')
    assert.doesNotMatch((await box.exec('cat /proc/*/environ')).stdout, /real-secret/)
    assert.equal(await statusOf(box, 'https://api.test/no'), 403)
    const tries = {
      bulk: 'curl -fsS http://api.test/bytes/5000000 | wc -c | grep 5000000',
      socks: 'curl -f -x "$FTP_PROXY" http://api.test/',
      listed: `curl -f http://localhost:${listed}/`,
      unlisted: `curl -f http://localhost:${unlisted}/`,
      direct: `curl -f -m 2 --noproxy '*' http://${lab.ORIGIN}/`,
    }
    assert.deepEqual(await working(box, tries), ['bulk', 'socks', 'listed'])
    const { violations } = await fails(box.exec('curl -f http://denied.test/'))
    assert.deepEqual(
      violations.map(({ kind, target }) => `${kind} ${target}`),
      ['connect denied.test:80'],
    )
  })

  check('streams, statuses and signals pass through', async (t) => {
    workspace(t)
    const box = await inImage(t)
    const input = randomBytes(3 << 20)
    const { stdout, stderr, exitCode } = await box.exec('md5sum; echo said >&2; exit 7', { input })
    assert.deepEqual([stdout, stderr, exitCode], [`${createHash('md5').update(input).digest('hex')}  -\n`, 'said\n', 7])
    assert.equal((await box.exec('head -c 3000000 /dev/zero')).stdoutBytes, 3_000_000)
    assert.equal((await box.exec('kill -SEGV $$')).signal, 'SIGSEGV')
    await assert.rejects(box.exec(['absent']), { code: 'ENOENT' })

    const script = 'trap "echo got >&3; exit 3" USR1; read line <&3; echo "$line"; while :; do sleep 0.05; done'
    const child = box.spawn('sh', ['-c', script], { stdio: ['ignore', 'pipe', 'inherit', 'pipe'] })
    const [output, extra] = [follow(child.stdout), follow(child.stdio[3])]
    child.stdio[3].write('ready\n')
    await output(/ready/)
    child.kill('SIGUSR1')
    await extra(/got/)
    assert.equal((await child.exited).exitCode, 3)

    const endless = box.spawn('yes')
    await once(endless.stdout, 'data')
    endless.stdout.destroy()
    assert.equal((await endless.exited).signal, 'SIGPIPE')
  })

  check('limits end a command and no other, even if it ends its init', async (t) => {
    workspace(t)
    const box = await inImage(t, WRITABLE)
    const bystander = box.start('sleep 600')
    const limitOf = async (text, limits) => (await box.exec(text, { limits: { timeoutMs: 60_000, ...limits } })).limit
    assert.equal(await limitOf('true', { maxMemoryMB: 50, maxProcesses: 10, maxCpuSeconds: 5 }), null)
    assert.equal(await limitOf('sleep 601 & sleep 601', { timeoutMs: 300 }), 'timeoutMs')
    assert.equal(await limitOf('while :; do :; done', { maxCpuSeconds: 0.3 }), 'maxCpuSeconds')
    assert.equal(await limitOf('head -c 300000000 /dev/zero | sort; sleep 601', { maxMemoryMB: 50 }), 'maxMemoryMB')
    for (const folder of ['/dev', '/dev/shm']) {
      const fill = `head -c 50000000 /dev/zero > ${folder}/big; sleep 601`
      assert.equal(await limitOf(fill, { maxMemoryMB: 40 }), 'maxMemoryMB')
      assert.equal(await limitOf(`sleep 0.3; rm ${folder}/big`, { maxMemoryMB: 40 }), null)
    }
    assert.equal(await limitOf('for n in $(seq 30); do sleep 601 & done; wait', { maxProcesses: 10 }), 'maxProcesses')
    assert.equal(await limitOf('yes', { maxOutputBytes: 1000 }), 'maxOutputBytes')
    assert.equal(await succeeds(box.exec('ulimit -n', { limits: { maxFileDescriptors: 99 } })), '99')
    await fails(box.exec('mkdir folder', { policy: { denySyscalls: ['mkdir', 'mkdirat'] } }))
    await succeeds(box.exec('mkdir folder'))
    assert.equal(await limitOf('cat /dev/zero > big', { maxDiskMB: 2, timeoutMs: 5000 }), 'maxDiskMB')
    for (const signal of ['KILL', 'STOP']) {
      assert.equal((await box.exec(`sleep 601 & kill -${signal} $PPID; sleep 601`)).signal, 'SIGKILL')
    }
    assert.equal((await box.exec('(setsid sleep 601 &); sleep 0.1')).orphans, 1)
    assert.deepEqual((await succeeds(box.exec('ps'))).match(/sleep \d+/g), ['sleep 600'])
    assert.equal(bystander.read().running, true)
  })

  check('a server outlasts its command, is reached by the next, and can be exposed', async (t) => {
    workspace(t, { 'index.html': 'served' })
    const box = await inImage(t, cordon.presets.coding)
    assert.equal((await box.exec('httpd -p 127.0.0.1:8000')).orphans, 1)
    await succeeds(box.exec('mkdir made && echo inside > /tmp/note'))
    assert.equal(await succeeds(box.exec('wget -Y off -qO- http://localhost:8000/')), 'served')
    const { port } = await box.expose(8000)
    assert.equal(await (await fetch(`http://127.0.0.1:${port}/`)).text(), 'served')
    assert.equal(String(await box.readFile('/tmp/note')), 'inside\n')
    await box.writeFile('made/file', 'outside')
    assert.equal(await succeeds(box.exec('cat made/file')), 'outside')
    await assert.rejects(box.readFile('/etc/passwd'), { code: 'ERR_REFUSED' })
    await succeeds(box.exec('killall httpd'))
    await until(() => box.commands().length === 0)
  })

  for (const [name, layer] of Object.entries({ ash: {}, bash: HOST_TOOLS })) {
    check(`a lasting ${name} keeps its state, takes keys and is interrupted`, async (t) => {
      const { work } = workspace(t, { 'sub/': '', secret: 'x' })
      const box = await inImage(t, WRITABLE, layer)
      const shell = await box.shell()
      const outputOf = async (text, options) => (await shell.run(text, options)).output
      assert.equal(
        await outputOf('echo "$BASH"; test -t 0 && echo terminal'),
        `${name === 'ash' ? '' : '/usr/bin/bash'}\nterminal\n`,
      )
      assert.equal((await shell.run(`cd sub; export A="it's\né"; B=2; alias hi='echo hi'; false`)).exitCode, 1)
      assert.equal(await outputOf('echo $?; seq 20000 | tail -n 1'), '1\n20000\n')
      assert.notEqual((await shell.run('if (')).exitCode, 0)
      for (const text of ['sleep 600', 'while :; do :; done', 'sh -c "trap : INT; while :; do sleep 1; done"']) {
        assert.equal((await shell.run(text, { timeoutMs: 300 })).timedOut, true)
      }
      shell.resize(77, 11)
      assert.equal(await outputOf('stty size'), '11 77\n')

      const asking = shell.run('read answer; echo "got $answer"')
      shell.write('yes\nC=3\n')
      assert.equal((await asking).output, 'got yes\n')
      shell.write('D=4\nE=5\n')
      box.update({ filesystem: { denyRead: ['secret'] } })
      await until(async () => (await outputOf('echo "$C$D$E"')) === '345\n')
      assert.equal(await outputOf('pwd; sh -c \'echo "$A$B"\'; echo $B; hi'), `${work}/sub\nit's\né\n2\nhi\n`)
      assert.notEqual((await shell.run('cat ../secret')).exitCode, 0)
    })
  }

  check('a job has a terminal', async (t) => {
    workspace(t)
    const job = (await inImage(t)).start('stty size; head -n 1; sleep 600', { terminal: { columns: 50, rows: 9 } })
    job.write('typed\n')
    let output = ''
    while (!output.endsWith('d\r\n') && (await job.wait({ timeoutMs: 20_000 }))) output += job.read().output
    assert.equal(output, '9 50\r\ntyped\r\n')
    job.write('\x03')
    assert.equal((await job.exited).signal, 'SIGINT')
  })
}

const check = (title, body) => test(title, skipWithout(...NEEDS), body)

check("a terminal's input can be ended before the command has started", async (t) => {
  workspace(t)
  const job = (await open(t, {})).start('cat', { terminal: true })
  job.write('one\ntwo')
  job.closeInput()
  assert.deepEqual([(await job.exited).exitCode, job.read().output], [0, 'one\r\ntwo'])
})

check('a protected file that the host replaces is guarded again, by a new container', async (t) => {
  const { path, read } = workspace(t, { '.env': 'old', draft: 'new', other: 'newer' })
  const box = await open(t, {}, WRITABLE, { filesystem: { denyWrite: ['.env'] } })
  await succeeds(box.exec('echo kept > /tmp/note'))
  fs.renameSync(path('draft'), path('.env'))
  assert.equal((await fails(box.exec('cat .env /tmp/note; echo x > .env'))).stdout, 'newkept\n')

  const [warnings, job] = [warningsOf(t), box.start('echo up; sleep 600')]
  await job.wait()
  fs.renameSync(path('other'), path('.env'))
  assert.equal((await job.exited).signal, 'SIGKILL')
  await until(() => /ended with its container: .*\.env/.test(warnings))
  assert.equal(read('.env'), 'newer')
})

check('a command with rules of its own shares no container with the others', async (t) => {
  workspace(t, { secret: 'x' })
  const box = await open(t, {}, { network: { allowedDomains: ['api.test'] } })
  const [warnings, job] = [warningsOf(t), box.start('echo up; sleep 600')]
  await job.wait()
  assert.match(await succeeds(box.exec('cat secret; ps')), /sleep 600/)
  assert.doesNotMatch(await succeeds(box.exec('ps', { policy: { network: { deniedDomains: ['*'] } } })), /sleep 600/)
  await fails(box.exec('cat secret', { policy: { filesystem: { denyRead: ['secret'] } } }))
  assert.match(warnings.join(), /runs in another container/)
  assert.match(await succeeds(box.exec('ps')), /sleep 600/)
  assert.equal(containers().length, 1)
})

check('git commits, and a change is undone', async (t) => {
  const { read, exists } = workspace(t, { '.env': 'SECRET', file: 'old\n' })
  await onHost(REPOSITORY)
  const box = await open(t, {}, WITH_GIT, HOST_TOOLS, { filesystem: { denyRead: ['.env'] }, changes: { track: true } })
  const { changes, commandId } = await box.exec('echo new > file; echo > added')
  assert.deepEqual(
    changes.map(({ kind }) => kind),
    ['added', 'modified'],
  )
  await box.undo(commandId)
  assert.deepEqual([read('file'), exists('added')], ['old\n', false])
  assert.equal(
    await succeeds(box.exec('echo new > file; git add -A; git commit -qm next; git show --name-only --format=')),
    'file',
  )
})

check('git commits only the real change from a subfolder, and from a linked worktree', async (t) => {
  workspace(t, { 'part/file': 'old\n', other: '' })
  await onHost(`${REPOSITORY} && git worktree add -q ../outside/linked`)
  for (const [cwd, name] of [
    ['part', 'part/new'],
    ['../outside/linked', 'new'],
  ]) {
    const box = await open(t, {}, WITH_GIT, HOST_TOOLS, { cwd, git: { openRepository: true } })
    assert.equal(
      await succeeds(box.exec('touch new; git add -A; git commit -qm next; git show --name-only --format=')),
      name,
    )
    await box.close()
  }
})

check('a new repository costs one new container, and other work none', async (t) => {
  workspace(t)
  const box = await open(t, {}, WITH_GIT, HOST_TOOLS)
  const seen = new Set()
  for (const text of ['true', 'mkdir -p a/b; touch a/b/c', 'git init -q new', 'touch new/file', 'true', 'true']) {
    await succeeds(box.exec(text))
    // The sandbox's own folder has one entry for each container.
    seen.add(await succeeds(box.exec('grep " /.cordon " /proc/self/mountinfo | cut -d" " -f4')))
  }
  assert.equal(seen.size, 2)
  await fails(box.exec('echo x > new/.git/hooks/pre-commit'))
})

check("a host's socket is covered, also once it has been made anew", async (t) => {
  const { path } = workspace(t)
  const box = await open(t, {}, WRITABLE, { network: { allowUnixSockets: ['listed'] } })
  await listen(t, net.createServer(), path('listed'))
  for (const _ of [1, 2]) {
    const server = net.createServer()
    await listen(t, server, path('unlisted'))
    assert.deepEqual(await working(box, { listed: 'test -S listed', unlisted: 'test -S unlisted' }), ['listed'])
    await once(server.close(), 'close')
  }
})

check('files belong to the user of runAs, under a path that looks like syntax', async (t) => {
  const name = '-a,target=x"b:c d'
  const { path } = workspace(t, { [`${name}/`]: '' })
  fs.chownSync(path(name), 65534, 65534)
  const box = await open(t, {}, cordon.presets.default, { cwd: path(name), runAs: { uid: 65534, gid: 65534 } })
  assert.equal(await succeeds(box.exec('touch file /tmp/file && pwd')), path(name))
  assert.equal(fs.statSync(path(`${name}/file`)).uid, 65534)
})

check('a protected link is not followed, and the enforcement says so', async (t) => {
  const { outside } = workspace(t, { '.vscode': { link: '../outside' } })
  lab.writeTree(outside, { file: 'x' })
  const box = await open(t, {}, WRITABLE)
  assert.deepEqual(await working(box, { own: 'touch file', through: 'cat .vscode/file' }), ['own'])
  assert.equal(box.enforcement.guarantees.protectedNames, false)
  assert.match(box.enforcement.warnings.join(), /cannot keep the link .*\.vscode/)
  fs.symlinkSync('file', '.env')
  await assert.rejects(box.exec('true', { policy: { filesystem: { denyRead: ['.env'] } } }), /through the link .*\.env/)
  await fails(box.exec('cat .env', { policy: { filesystem: { denyRead: ['file'] } } }))
})

check('what is missing or cannot be held is refused by name, and leaves nothing', async (t) => {
  const { work } = workspace(t)
  for (const [container, layer, code, message] of [
    [{ image: 'localhost/absent:1' }, {}, 'ERR_UNSUPPORTED', /no image localhost\/absent:1.*podman pull/],
    [{ runtime: 'absent' }, {}, 'ERR_UNSUPPORTED', /runtime absent.*install that runtime/],
    [{ image: '--privileged' }, {}, 'ERR_POLICY', /container\.image/],
    [{ image: '' }, {}, 'ERR_POLICY', /needs an image/],
    [{ runtime: '--help' }, {}, 'ERR_POLICY', /container\.runtime/],
    [{}, { network: { mode: 'open' } }, 'ERR_UNSUPPORTED', /network\.mode/],
    [{}, { programs: { deny: ['rm'] } }, 'ERR_UNSUPPORTED', /programs/],
    [{}, { filesystem: { denyWrite: ['**/*.lock'] } }, 'ERR_UNSUPPORTED', /\*\.lock/],
    [{}, { filesystem: { allowRead: ['/'] } }, 'ERR_UNSUPPORTED', /opens \//],
    [{}, { require: ['unixSockets'] }, 'ERR_UNSUPPORTED', /unixSockets/],
  ]) {
    await assert.rejects(open(t, container, WRITABLE, layer), { code, message })
  }
  assert.deepEqual([fs.readdirSync(work), containers()], [[], []])
  const box = await open(t, {})
  await succeeds(box.exec('true'))
  assert.throws(() => box.update({ container: { image: 'other' } }), /container/)
})

check('a command can neither be the engine nor change its settings', async (t) => {
  const { work, home, exists } = workspace(t, { 'bin/podman': '#!/bin/sh\ntouch "$0.ran"' })
  fs.chmodSync(join(work, 'bin/podman'), 0o755)
  setVariables(t, { PATH: `${work}/bin:${process.env.PATH}` })
  const box = await open(t, {}, { filesystem: { allowWrite: ['.', '~'] } })
  const tries = { home: `touch ${home}/file`, settings: `touch ${home}/.config/containers/containers.conf` }
  assert.deepEqual(await working(box, tries), ['home'])
  await succeeds((await open(t, {})).exec('true'))
  await assert.rejects(open(t, { runtime: `${work}/bin/podman` }), /container\.runtime: .* outside the workspace/)
  assert.equal(exists('bin/podman.ran'), false)
})

check('a killed host leaves no container and no placeholder', async (t) => {
  const [{ work }, { command, count }] = [workspace(t), lab.sleeper()]
  const script = `require(${JSON.stringify(lab.packageRoot)}).createSandbox(${JSON.stringify({ container: { image: IMAGE }, ...WRITABLE })})
    .then((box) => box.exec(${JSON.stringify(command)}))`
  const host = spawn(process.execPath, ['-e', script], { stdio: 'inherit', detached: true })
  await until(() => count() === 1)
  assert.notDeepEqual(fs.readdirSync(work), [])
  process.kill(-host.pid, 'SIGKILL')
  await until(() => fs.readdirSync(work).length === 0)
  assert.deepEqual([containers(), count()], [[], 0])
})

check('the command line runs in an image, and the doctor tries the runtimes', async (t) => {
  const { work } = workspace(t)
  const words = [cli, '--preset', 'default', '--image', IMAGE]
  const { stdout, exitCode } = await run([...words, '-c', 'cat /marker - > file; cat file; exit 5'], { input: 'given' })
  assert.deepEqual([stdout, exitCode, fs.readdirSync(work), containers()], ['in-image\ngiven', 5, ['file'], []])
  assert.equal(await succeeds(run([...words, 'cat', '/marker'])), 'in-image')
  const missing = await run([cli, '--image', 'localhost/absent:1', 'touch', 'on-host'])
  assert.deepEqual([missing.exitCode, fs.readdirSync(work)], [125, ['file']])

  const { engines } = JSON.parse(await succeeds(run([cli, 'doctor', '--json'])))
  assert.equal(engines.find(({ engine, runtime }) => engine === 'podman' && runtime === 'runc').works, true)
})
