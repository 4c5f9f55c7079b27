// Passes: namespaces, landlock, root
import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import { join, relative } from 'node:path'
import { test } from 'node:test'
import library from '../index.js'
import {
  cli,
  defer,
  fails,
  follow,
  isLandlock,
  packageRoot,
  randomFrom,
  run,
  sandbox,
  seed,
  succeeds,
  until,
  withholding,
  workspace,
} from './support/index.mjs'
import { randomChanges, snapshot } from './support/trees.mjs'

const tracked = (t, changes = {}, more = {}) =>
  sandbox(t, [{ filesystem: { allowWrite: ['.'] }, changes: { track: true, ...changes } }, more])
const brief = (changes) => changes.map(({ kind, path }) => `${kind} ${relative('.', path)}`)
const short = (paths) => paths.map((path) => relative('.', path))
const cordon = (...words) => run([cli, ...words])

test('a result lists the net changes, and only with tracking', async (t) => {
  workspace(t, { edited: '1', gone: '', moved: '', same: 'same', 'old/a': '', mode: '', 'logs/a': '', kept: '' })
  const box = await tracked(t, { ignore: ['logs'] }, { home: 'private' })
  const exits = []
  box.on('exit', ({ changes }) => exits.push(changes))
  const { changes } =
    await box.exec(`echo 2 >> edited; rm -r gone old; mv moved there; printf same > same; chmod +x mode
    mkdir -p new/deep; touch kept new/deep/f brief $TMPDIR/f ~/f logs/b; rm brief`)
  assert.deepEqual(brief(changes), [
    'modified edited',
    'deleted gone',
    'modified mode',
    'deleted moved',
    'added new',
    'deleted old',
    'added there',
  ])
  assert.deepEqual(short(changes.filter(({ isDirectory }) => isDirectory).map(({ path }) => path)), ['new', 'old'])
  assert.deepEqual(exits, [changes])

  const plain = await sandbox(t, { filesystem: { allowWrite: ['.'] } })
  assert.equal('changes' in (await plain.exec('touch f')), false)
  await assert.rejects(plain.checkpoint(), { code: 'ERR_POLICY', message: /changes\.track/ })
  await assert.rejects(plain.exec('touch g', { undo: 'always' }), { code: 'ERR_POLICY', message: /changes\.track/ })
  assert.equal(fs.existsSync('g'), false)
})

test('two commands at once each own their changes', async (t) => {
  const { exists } = workspace(t)
  const box = await tracked(t)
  const first = box.exec('mkdir d; touch d/first; until [ -e d/second ]; do sleep 0.01; done')
  const second = await box.exec('until [ -e d/first ]; do sleep 0.01; done; touch d/second')
  assert.deepEqual([brief((await first).changes), brief(second.changes)], [['added d'], ['added d/second']])
  assert.deepEqual(short((await box.undo((await first).commandId)).conflicts), ['d', 'd/second'])
  assert.deepEqual([exists('d/first'), exists('d/second')], [false, true])
})

test('random changes over several commands are restored to each checkpoint', async (t) => {
  const random = randomFrom(seed)
  for (let round = 0; round < 4; round++) {
    const { work } = workspace(t)
    defer(t, () => run(['chmod', '-R', 'u+rwx', work]))
    await succeeds(run(randomChanges(random, 60)))
    const [box, marks, log] = [await tracked(t), [], []]
    for (let command = 0; command < 6; command++) {
      if (command % 2 === 0) marks.push([snapshot(work), await box.checkpoint()])
      log.push(randomChanges(random, 25))
      const [before, { commandId }] = [snapshot(work), await box.exec(log.at(-1))]
      if (random(3) > 0) continue
      assert.deepEqual([(await box.undo(commandId)).conflicts, snapshot(work)], [[], before], log.at(-1))
    }
    // Back, then forward again, and then to the start.
    for (const at of [1, 2, 0]) {
      const [state, checkpoint] = marks[at]
      assert.deepEqual([(await checkpoint.restore()).conflicts, snapshot(work)], [[], state], log.join('\n'))
      assert.deepEqual(await checkpoint.changes(), [])
    }
  }
})

test('a file that was open at the checkpoint, or when it was removed, comes back as it was', async (t) => {
  const { read } = workspace(t, { doomed: 'old' })
  const box = await tracked(t)
  const writer = box.spawn('sh', [
    '-c',
    'exec 3>log; echo one >&3; echo up; read go; echo two >&3; echo done; read end',
  ])
  const heard = follow(writer.stdout)
  await heard(/up/)
  const checkpoint = await box.checkpoint()
  const held = fs.openSync('doomed', 'r+')
  await succeeds(box.exec('rm doomed'))
  fs.writeSync(held, 'new')
  fs.closeSync(held)
  writer.stdin.write('\n')
  await heard(/done/)
  assert.deepEqual(brief(await checkpoint.changes()), ['deleted doomed', 'modified log'])
  await checkpoint.restore()
  assert.deepEqual([read('log'), read('doomed')], ['one\n', 'old'])
})

test('so does one that was open in a folder which the command had closed', async (t) => {
  const { read } = workspace(t, { 'a/b/c/log': 'old\n' })
  const box = await tracked(t)
  const script = 'exec 3>>a/b/c/log; echo one >&3; chmod 0 a/b/c a; echo up; read go; chmod 755 a a/b/c; echo two >&3'
  async function checkpointInTheMiddle(commandId) {
    const writer = box.spawn('sh', ['-c', script], { commandId })
    await follow(writer.stdout)(/up/)
    const checkpoint = await box.checkpoint()
    assert.equal(fs.statSync('a').mode & 0o777, 0)
    writer.stdin.end('\n')
    await writer.exited
    return checkpoint
  }
  await checkpointInTheMiddle('first')
  assert.deepEqual([(await box.undo('first')).conflicts, read('a/b/c/log')], [[], 'old\n'])
  const { conflicts } = await (await checkpointInTheMiddle('second')).restore({ paths: ['a/b/c/log'] })
  assert.deepEqual([conflicts, read('a/b/c/log')], [[], 'old\none\n'])
})

test('a folder that stays closed hides no change, and keeps no restore from its work or from a conflict', async (t) => {
  const { read, path } = workspace(t, { 'a/b/file': 'old\n' })
  const box = await tracked(t)
  await succeeds(box.exec('chmod 0 a'))
  defer(t, () => fs.chmodSync(path('a'), 0o755))
  const inOpenFolder = (work) => {
    fs.chmodSync('a', 0o755)
    const result = work()
    fs.chmodSync('a', 0)
    return result
  }
  const checkpoint = await box.checkpoint()
  // The launch finds it open, or the command could not write there.
  const append = () => {
    fs.chmodSync('a', 0o755)
    return box.exec('echo more >> a/b/file; chmod 0 a')
  }
  assert.deepEqual(brief((await append()).changes), ['modified a', 'modified a/b/file'])
  assert.match(await checkpoint.diff(), /\+more/)
  const later = await box.checkpoint()
  await succeeds(box.exec('touch other'))
  assert.deepEqual((await later.restore()).conflicts, [])

  inOpenFolder(() => fs.appendFileSync('a/b/file', 'mine\n'))
  await append()
  assert.deepEqual((await checkpoint.restore({ paths: ['a/b'] })).conflicts, [path('a/b/file')])
  assert.equal(
    inOpenFolder(() => read('a/b/file')),
    'old\nmore\nmine\nmore\n',
  )
})

test('nor does it hide an edit that keeps the size and the time', async (t) => {
  const { path } = workspace(t, { 'a/file': 'old' })
  const box = await tracked(t)
  defer(t, () => fs.chmodSync(path('a'), 0o755))
  const { changes } = await box.exec(
    'touch -r a/file $TMPDIR/t; printf new > a/file; touch -r $TMPDIR/t a/file; chmod 0 a',
  )
  assert.deepEqual(brief(changes), ['modified a', 'modified a/file'])
})

test('a restore reaches a file in a folder that was closed before its checkpoint', async (t) => {
  const { read, path } = workspace(t, { 'a/log': 'old\n' })
  const box = await tracked(t)
  const writer = box.spawn('sh', ['-c', 'exec 3>>a/log; chmod 0 a; echo up; read go; echo more >&3'])
  defer(t, () => fs.chmodSync(path('a'), 0o755))
  await follow(writer.stdout)(/up/)
  const checkpoint = await box.checkpoint()
  writer.stdin.end('\n')
  await writer.exited
  assert.deepEqual(await checkpoint.restore(), { restored: [path('a/log')], conflicts: [] })
  assert.equal(fs.statSync('a').mode & 0o777, 0)
  fs.chmodSync('a', 0o755)
  assert.equal(read('a/log'), 'old\n')
})

test('a removal that fails does not tie the old version to the file', async (t) => {
  const { read } = workspace(t, { f: 'old' })
  const box = await tracked(t)
  await box.exec('rmdir f; echo new > f', { undo: 'always' })
  assert.equal(read('f'), 'old')
})

test('an old version cannot be rewritten through a descriptor of the removed file', {
  skip: process.platform !== 'linux' && 'needs /proc',
}, async (t) => {
  const { read } = workspace(t, { f: 'old' })
  const { stdout } = await (await tracked(t)).exec('exec 3<f; rm f; cat <&3; echo new > /proc/self/fd/3', {
    undo: 'always',
  })
  assert.deepEqual([stdout, read('f')], ['old', 'old'])
})

test('a file whose mode alone was changed keeps its contents, also once it is another inode', async (t) => {
  const { read } = workspace(t, { f: 'old' })
  const box = await tracked(t)
  const { commandId } = await box.exec('chmod 600 f')
  await box.exec('rm f', { undo: 'always' })
  assert.deepEqual((await box.undo(commandId)).conflicts, [])
  assert.deepEqual([read('f'), fs.statSync('f').mode & 0o777], ['old', 0o644])
})

test("the sandbox's own /tmp and lasting home are left out", async (t) => {
  workspace(t)
  const box = await sandbox(t, [library.presets.coding, { changes: { track: true } }])
  const { changes } = await box.exec('touch f ~/g $TMPDIR/h; touch /tmp/own-file')
  assert.deepEqual(brief(changes), ['added f'])
})

test("somebody else's work is left and named, unless forced", async (t) => {
  const { read, exists } = workspace(t, { theirs: 'old', both: 'old', between: 'old', mine: 'old' })
  const box = await tracked(t)
  const checkpoint = await box.checkpoint()
  await succeeds(box.exec('for f in theirs both between; do echo agent > $f; done; mkdir made; touch made/agent'))
  for (const name of ['both', 'between', 'mine', 'made/user']) fs.writeFileSync(name, 'user')
  await succeeds(box.exec('echo again >> between'))
  const { restored, conflicts } = await checkpoint.restore()
  assert.deepEqual(
    [short(restored), short(conflicts)],
    [
      ['made/agent', 'theirs'],
      ['between', 'both', 'made', 'made/user'],
    ],
  )
  assert.deepEqual(['theirs', 'both', 'between', 'made/user'].map(read), ['old', 'user', 'useragain\n', 'user'])
  assert.deepEqual(short((await checkpoint.restore({ force: true, paths: ['both', 'made'] })).restored), [
    'both',
    'made',
  ])
  assert.deepEqual([read('both'), read('between'), read('mine'), exists('made')], ['old', 'useragain\n', 'user', false])
})

test('a moved file stays where it is if its old place cannot take it back', async (t) => {
  const { read } = workspace(t, { edited: 'old', rewritten: 'old', denied: 'old', 'gone/f': 'old', plain: 'old' })
  const box = await tracked(t)
  const checkpoint = await box.checkpoint()
  await succeeds(box.exec('mkdir made; for f in edited rewritten new; do echo agent > $f; done'))
  for (const name of ['edited', 'rewritten', 'new', 'made/added']) fs.writeFileSync(name, 'user')
  const moves = 'mv edited x; mv x 1; mv rewritten 2; sed -i s/u/U/ 2; mv made 3; mv denied 4; mv gone/f 5; mv plain 7'
  await succeeds(box.exec(moves))
  await box.rename('new', '6')
  fs.rmdirSync('gone')
  box.update({ filesystem: { denyWrite: ['denied'] } })
  const { conflicts } = await checkpoint.restore()
  const kept = ['1', '2', '3/added', '4', '5', '6']
  assert.deepEqual(kept.map(read), ['user', 'User', 'user', 'old', 'old', 'user'])
  assert.ok(kept.every((name) => short(conflicts).includes(name)))
  assert.deepEqual(fs.readdirSync('.'), ['1', '2', '3', '4', '5', '6', 'plain'])

  await checkpoint.restore({ force: true })
  assert.deepEqual(fs.readdirSync('.'), ['4', '5', 'edited', 'plain', 'rewritten'])
  await succeeds(box.exec('echo again > edited'))
  assert.deepEqual([short((await checkpoint.restore()).restored), read('edited')], [['edited'], 'old'])
})

test('a moved file also stays if a folder has its old name, or if its old version has come back', async (t) => {
  const { read } = workspace(t, { notes: 'old', f: 'old' })
  const box = await tracked(t)
  const checkpoint = await box.checkpoint()
  await succeeds(box.exec('mv notes notes.old; mkdir notes; sed -i.bak s/old/new/ f'))
  for (const name of ['notes/added', 'f']) fs.writeFileSync(name, 'user')
  await succeeds(box.exec('mv f f.new; mv f.bak f'))
  await checkpoint.restore()
  assert.deepEqual(['notes.old', 'notes/added', 'f.new', 'f'].map(read), ['old', 'user', 'user', 'old'])
})

test("a name is not linked again to a file that holds somebody else's edit", async (t) => {
  const { read } = workspace(t, { first: 'old' })
  fs.linkSync('first', 'second')
  const box = await tracked(t)
  const checkpoint = await box.checkpoint()
  await succeeds(box.exec('mv first moved'))
  fs.writeFileSync('moved', 'user')
  await succeeds(box.exec('mv moved again'))
  await checkpoint.restore()
  assert.deepEqual(['first', 'second', 'again'].map(read), ['old', 'user', 'user'])
})

test('a change through one of many hard links is undone for all of them', async (t) => {
  const { read } = workspace(t, { first: 'old' })
  const names = Array.from({ length: 2000 }, (_, n) => `link${n}`)
  for (const name of names) fs.linkSync('first', name)
  const box = await tracked(t)
  const checkpoint = await box.checkpoint()
  await succeeds(box.exec('chmod 600 link*'))
  await succeeds(box.exec('rm link1*; echo new > link2; ln link2 added'))
  assert.deepEqual((await checkpoint.restore()).conflicts, [])
  assert.deepEqual(new Set(names.map(read)), new Set(['old']))
  assert.equal(fs.statSync('first').nlink, names.length + 1)
})

test("what is moved out of changes.ignore is kept, unless it is the command's own", async (t) => {
  const { read } = workspace(t, { 'app/cache/db': 'data', 'app/code': '', 'cache/b': 'b', '.env': 'key' })
  const box = await tracked(t, { ignore: ['app/cache', 'cache', '.env'] })
  const checkpoint = await box.checkpoint()
  await box.rename('cache/b', 'b')
  await succeeds(box.exec('sleep 0.05; echo new > cache/new; mv cache/new built; echo own > $TMPDIR/own'))
  await succeeds(box.exec('mv app app2 && mv .env env.bak && mv $TMPDIR/own .'))
  const { conflicts } = await checkpoint.restore()
  assert.deepEqual(short(conflicts), ['app2', 'app2/cache', 'app2/cache/db', 'b', 'env.bak'])
  assert.deepEqual(['app2/cache/db', 'b', 'env.bak', 'app/code'].map(read), ['data', 'b', 'key', ''])
  assert.deepEqual(fs.readdirSync('.'), ['app', 'app2', 'b', 'cache', 'env.bak'])
})

test("a repository stays whole if somebody else has built on the commands' commit", async (t) => {
  const { work } = workspace(t, { f: '' })
  const git = (text) => `git -c user.name=n -c user.email=n@example.test ${text}`
  await succeeds(run(`git init -q . && git add f && ${git('commit -qm first')}`))
  const [before, box] = [snapshot(work), await tracked(t)]
  for (const byUser of ['true', 'git branch saved', git('commit -q --allow-empty -m user')]) {
    const { commandId } = await box.exec(`echo "${byUser}" >> f && ${git('commit -qam agent')}`)
    await succeeds(run(byUser))
    const { conflicts } = await box.undo(commandId)
    if (byUser === 'true') assert.deepEqual([conflicts, snapshot(work)], [[], before])
    else assert.ok(short(conflicts).includes('.git/objects'))
    await succeeds(run('git fsck && git log --all -p'))
  }
})

test('a dry run leaves what others wrote meanwhile, ends what it left running, and restores times', async (t) => {
  const { read } = workspace(t, { byCommand: '', byTool: '', own: '', touched: '' })
  fs.utimesSync('touched', 1000, 1000)
  const box = await tracked(t, {}, { processScope: 'sandbox' })
  const script = 'echo dry | tee byCommand byTool own; touch touched; sleep 60 & until [ -e go ]; do sleep 0.02; done'
  const namesake = box.start('echo; sleep 60', { commandId: 'dry' })
  await namesake.wait()
  const dry = box.exec(script, { undo: 'always', commandId: 'dry' })
  await until(() => read('own') === 'dry\n')
  await succeeds(box.exec('echo real >> byCommand'))
  await box.writeFile('byTool', 'real')
  await box.writeFile('go', '')
  const { undone, orphans } = await dry
  assert.deepEqual([short(undone.conflicts), orphans, box.commands().length], [['byCommand', 'byTool'], 1, 1])
  assert.deepEqual(['byCommand', 'byTool', 'own'].map(read), ['dry\nreal\n', 'real', ''])
  assert.equal(fs.statSync('touched').mtimeMs, 1e6)
})

test('a restore follows no link, and obeys the denies of the moment', async (t) => {
  const { outside, read } = workspace(t, { 'd/f': 'old', denied: 'old', plain: 'old' })
  const box = await tracked(t)
  const { commandId } = await box.exec('for f in d/f denied plain; do echo new > $f; done')
  await succeeds(box.exec(`rm -r d; ln -s ${outside} d`))
  box.update({ filesystem: { denyWrite: ['denied'] } })
  assert.deepEqual(short((await box.undo(commandId, { force: true })).conflicts), ['d/f', 'denied'])
  assert.deepEqual([fs.readdirSync(outside), read('denied'), read('plain')], [[], 'new\n', 'old'])
})

test('git applies the diff, with binary files, modes, links and odd names', async (t) => {
  const files = {
    text: 'one\ntwo\r\nlone\rreturn\n',
    tail: 'no newline',
    gone: 'x\n',
    empty: '',
    mode: 'x',
    swap: 'x',
    binary: Buffer.from([0, 255, 1]),
  }
  const { work, outside } = workspace(t, files)
  const box = await tracked(t)
  const checkpoint = await box.checkpoint()
  await succeeds(
    box.exec(String.raw`sed -i s/two/2/ text; printf ', still' >> tail; rm gone empty swap; ln -s text swap; chmod +x mode
    head -c 3000 /dev/urandom >> binary; mkdir d; : > d/nothing; for n in 'a b' 'q"\' "$(printf 'n\nl\té')"; do echo x > "d/$n"; done`),
  )
  const after = snapshot(work)
  fs.writeFileSync(join(outside, 'patch'), await checkpoint.diff())
  await checkpoint.restore()
  await succeeds(run(['git', 'apply', join(outside, 'patch')]))
  assert.deepEqual(snapshot(work), after)
})

test('the undo option takes a command back as it ends, when its condition holds', async (t) => {
  workspace(t)
  const box = await tracked(t)
  const endings = { ok: 'true', failed: 'false', refused: 'touch .bashrc' }
  for (const undo of ['always', 'ifFailed', 'ifRefused']) {
    for (const [name, ending] of Object.entries(endings)) {
      assert.equal((await box.exec(`touch ${undo}-${name}; ${ending}`, { undo })).changes.length, 1)
    }
  }
  const abort = new AbortController()
  const onOutput = () => abort.abort()
  await assert.rejects(box.exec('touch aborted; echo; sleep 60', { undo: 'ifFailed', signal: abort.signal, onOutput }))
  assert.deepEqual(fs.readdirSync('.'), ['ifFailed-ok', 'ifRefused-failed', 'ifRefused-ok'])
})

test("the file tools and each of a shell's runs are recorded", async (t) => {
  const { work, read } = workspace(t, { f: 'old' })
  const [before, box] = [snapshot(work), await tracked(t)]
  const [checkpoint, shell] = [await box.checkpoint(), await box.shell()]
  await box.writeFile('new/deep/g', 'text')
  await box.writeFile('f', 'tool')
  assert.deepEqual(brief((await shell.run('echo one > f')).changes), ['modified f'])
  const second = await shell.run('echo two > f; touch h')
  assert.deepEqual(brief(second.changes), ['modified f', 'added h'])
  await box.undo(second.commandId)
  assert.equal(read('f'), 'one\n')
  assert.deepEqual([(await checkpoint.restore()).conflicts, snapshot(work)], [[], before])
  await checkpoint.release()
  await assert.rejects(checkpoint.restore(), { code: 'ERR_CLOSED' })
})

test('a full store refuses the change and says so, and undo still works', async (t) => {
  const { read } = workspace(t, { small: 'old', large: 'x'.repeat(2 << 20) })
  const box = await tracked(t, { maxMB: 1 })
  const { violations, commandId } = await fails(box.exec('echo new > small && rm -f large'))
  assert.match(violations[0].reason, /changes\.maxMB/)
  await assert.rejects(box.writeFile('large', ''), /changes\.maxMB/)
  assert.deepEqual([read('small'), read('large').length], ['new\n', 2 << 20])
  await box.undo(commandId)
  assert.equal(read('small'), 'old')
  box.update({ changes: { maxMB: 10 } })
  await succeeds(box.exec('rm large'))
})

test('commands can neither read, change nor move the store', async (t) => {
  workspace(t, { f: 'SECRET' })
  const box = await tracked(t, { store: 'state/store' }, { filesystem: { allowRead: ['state/store'] } })
  await succeeds(box.exec('rm f && touch state/plain'))
  assert.match(await succeeds(run('grep -r SECRET state/store')), /SECRET/)
  assert.equal(fs.statSync('state/store').mode & 0o777, 0o700)
  for (const attempt of ['grep -r SECRET state/store', 'touch state/store/x', 'mv state/store s', 'mv state s']) {
    await fails(box.exec(attempt), attempt)
  }
})

test('with no broker, changes are found by comparing, and a warning says so', {
  skip: isLandlock && 'Landlock needs the broker',
}, async (t) => {
  const { work } = workspace(t, { edited: 'old', 'gone/f': '', kept: '' })
  const before = snapshot(work)
  const host = `(async () => {
    const box = await require(${JSON.stringify(packageRoot)}).createSandbox({ filesystem: { allowWrite: ['.'] }, changes: { track: true } })
    const { changes } = await box.exec('echo new > edited; rm -r gone; mkdir -p added/deep', { undo: 'always' })
    const checkpoint = await box.checkpoint()
    const shell = await box.shell()
    fs.writeFileSync('mine', 'before a run')
    await shell.run('touch theirs')
    fs.appendFileSync('mine', ' and after it')
    const { restored } = await checkpoint.restore()
    fs.renameSync('mine', '../outside/mine')
    await box.start('echo up; sleep 60').wait()
    const [whileRunning, listed] = [await checkpoint.changes(), await box.glob('**')]
    console.log(JSON.stringify({ changes, restored, whileRunning, listed, warnings: box.enforcement.warnings }))
    await box.close()
  })()`
  const { changes, restored, whileRunning, listed, warnings } = JSON.parse(
    await succeeds(run([...withholding('listener'), process.execPath, '-e', host])),
  )
  assert.deepEqual([brief(changes), snapshot(work)], [['added added', 'modified edited', 'deleted gone'], before])
  assert.match(warnings.join(), /changes\.track/)
  assert.deepEqual(short(restored), ['theirs'], 'an idle shell changes nothing')
  assert.deepEqual([whileRunning, listed], [[], ['edited', 'gone/f', 'kept']], 'placeholders are no files')
})

test('with no broker, a run that cannot be recorded does not start, and a restore then removes nothing', {
  skip: isLandlock && 'Landlock needs the broker',
}, async (t) => {
  const { work } = workspace(t, { a: 'x'.repeat(2 << 20), b: 'x'.repeat(2 << 20) })
  const before = snapshot(work)
  const host = `(async () => {
    const changes = { track: true, maxMB: 3 }
    const box = await require(${JSON.stringify(packageRoot)}).createSandbox({ filesystem: { allowWrite: ['.'] }, changes })
    const [checkpoint, shell] = [await box.checkpoint(), await box.shell()]
    console.log(await shell.run('touch ran').catch(String))
    await checkpoint.restore()
    await box.close()
  })()`
  assert.match(await succeeds(run([...withholding('listener'), process.execPath, '-e', host])), /changes\.maxMB/)
  assert.deepEqual(snapshot(work), before)
})

test('the command line lists, shows and undoes a run, the last or a named one', async (t) => {
  const { read, exists } = workspace(t, { f: 'old\n' })
  assert.match((await fails(cordon('--changes'))).stderr, /--track/)
  await succeeds(cordon('--preset', 'default', '--track', '-c', 'echo new > f'))
  await succeeds(cordon('--preset', 'default', '--track', '-c', 'mkdir d'))
  const [, first] = JSON.parse(await succeeds(cordon('--runs', '--json')))
  assert.equal(await succeeds(cordon('--changes')), 'added     d/')
  assert.deepEqual(brief(JSON.parse(await succeeds(cordon('--changes', first.id, '--json')))), ['modified f'])
  assert.match(await succeeds(cordon('--diff', first.id)), /^-old\n\+new$/m)

  fs.writeFileSync('f', 'mine')
  assert.match((await fails(cordon('--undo', first.id))).stdout, /conflict +f/)
  await succeeds(cordon('--undo', first.id, '--force'))
  await succeeds(cordon('--undo'))
  assert.deepEqual([read('f'), exists('d')], ['old\n', false])

  const dry = await cordon('--preset', 'default', '--dry-run', '-c', 'rm f; echo out; exit 3')
  assert.deepEqual([dry.exitCode, dry.stdout, /deleted +f/.test(dry.stderr), read('f')], [3, 'out\n', true, 'old\n'])
  assert.equal(JSON.parse(await succeeds(cordon('--runs', '--json'))).length, 2)
})

test('the record serves after the host is killed', async (t) => {
  const { work, exists } = workspace(t, { precious: 'kept', edited: 'old' })
  const before = snapshot(work)
  const text = `require(${JSON.stringify(packageRoot)}).createSandbox({ filesystem: { allowWrite: ['.'] }, changes: { track: true } })
    .then((box) => box.exec('rm precious; echo new > edited; mkdir d; touch d/junk; sleep 60'))`
  const host = spawn(process.execPath, ['-e', text], { stdio: 'ignore' })
  await until(() => exists('d/junk'))
  host.kill('SIGKILL')
  await once(host, 'exit')
  await succeeds(cordon('--undo'))
  assert.deepEqual(snapshot(work), before)
})
