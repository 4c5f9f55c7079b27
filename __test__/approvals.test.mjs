// Writes that wait for an answer.
// Passes: namespaces, landlock
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { join, relative } from 'node:path'
import { test } from 'node:test'
import { attempt, HERE } from './support/calls.mjs'
import { fails, sandbox, succeeds, until, workspace } from './support/index.mjs'

/** A sandbox that notes the path of each question, relative to the workspace, and answers with `decide`. */
async function asking(t, filesystem, decide = () => true, more = {}) {
  const asked = []
  const approve = (request) => {
    asked.push(relative('.', request.path))
    return decide(request)
  }
  return { asked, box: await sandbox(t, { filesystem: { allowWrite: ['.'], ...filesystem }, ...more }, { approve }) }
}

for (const folder of ['guarded', '../outside']) {
  test(`each kind of change in ${folder} asks, and happens only with a yes`, async (t) => {
    const names = ['write', 'remove', 'mode', 'from', 'out']
    const { path, exists } = workspace(t, Object.fromEntries(names.map((name) => [`${folder}/${name}`, 'old'])))
    let answer = false
    const { asked, box } = await asking(t, { askWrite: [folder] }, () => answer)
    const changes = {
      'touch $d/new': ['new'],
      'echo > $d/write': ['write'],
      'rm -f $d/remove': ['remove'],
      'chmod 600 $d/mode': ['mode'],
      'mkdir $d/made && touch $d/made/a $d/made/b': ['made'],
      'ln -s write $d/soft': ['soft'],
      'mv $d/from $d/to': ['from', 'to'],
      'echo > mine && mv mine $d/in': ['in'],
      'mv $d/out taken': ['out'],
    }
    const snapshot = () => fs.readdirSync(path(folder)).map((name) => fs.lstatSync(path(`${folder}/${name}`)).ctimeMs)
    const before = snapshot()
    for (const change of Object.keys(changes)) {
      const { violations } = await fails(box.exec(`d=${folder}; ${change}`), change)
      assert.match(violations[0].reason, /askWrite.*not approved/, change)
    }
    assert.deepEqual(snapshot(), before)
    answer = true
    for (const [change, expected] of Object.entries(changes)) {
      asked.length = 0
      await succeeds(box.exec(`d=${folder}; ${change}`))
      assert.deepEqual(
        asked,
        expected.map((name) => `${folder}/${name}`),
        change,
      )
    }
    assert.deepEqual([`${folder}/made/b`, `${folder}/to`, 'taken', `${folder}/remove`].map(exists), [
      true,
      true,
      true,
      false,
    ])
  })
}

test("nothing asks but the entry itself: not its neighbours, a deny, a hidden path or Cordon's own files", async (t) => {
  const { read } = workspace(t, {
    '../home/notes': '',
    '../home/other': '',
    '../outside/keys/key': '',
    '../outside/locked': '',
  })
  const filesystem = {
    askWrite: ['~/notes', '../outside'],
    denyWrite: ['../outside/locked'],
    denyRead: ['../outside/keys'],
  }
  const { asked, box } = await asking(t, filesystem, () => true, { auditLog: '../outside/log' })
  for (const file of ['~/other', '~/new', '../outside/locked', '../outside/keys/key', '../outside/log']) {
    for (const change of ['echo >>', 'rm', 'chmod 777']) await fails(box.exec(`${change} ${file}`), `${change} ${file}`)
  }
  assert.notEqual(await attempt(box, ['renameat2', HERE, '../home/other', HERE, '../home/notes', 0]), 'ok')
  await fails(box.exec('ln ~/notes alias'))
  assert.deepEqual(asked, [])
  await succeeds(box.exec('echo one > ~/notes && echo two >> ~/notes'))
  assert.deepEqual([asked, read('../home/notes')], [['../home/notes'], 'one\ntwo\n'])
  const log = read('../outside/log')
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line))
  const logged = log.filter(({ type }) => ['question', 'answer'].includes(type))
  assert.deepEqual(
    logged.map(({ type, kind, allowed }) => [type, kind, allowed]),
    [
      ['question', 'write', undefined],
      ['answer', 'write', true],
    ],
  )
})

test('a protected name is one question for each command, and a pattern asks too', async (t) => {
  const { exists } = workspace(t, { '.vscode/a': '', 'db/': '' })
  const { asked, box } = await asking(t, { askWrite: ['**/*.sql'] })
  await succeeds(box.exec('echo > .vscode/a && rm -r .vscode && mkdir .vscode && touch .vscode/b db/a.sql db/a.txt'))
  await succeeds(box.exec('touch .vscode/c'))
  assert.deepEqual([asked, exists('.vscode/b')], [['.vscode', 'db/a.sql', '.vscode'], true])
})

test('a yes for one end of a move frees nothing at the other', async (t) => {
  const { exists } = workspace(t, { 'guarded/prepared/.bashrc': '', 'repo/.git/config': '', 'repo/.bashrc': '' })
  const { box } = await asking(t, { askWrite: ['guarded'] }, ({ path }) => path.includes('guarded'))
  assert.notEqual(await attempt(box, ['renameat2', HERE, 'repo', HERE, 'guarded/repo', 0]), 'ok')
  await fails(box.exec('mv guarded/prepared/.bashrc .bashrc'))
  assert.deepEqual(['repo/.bashrc', '.bashrc'].map(exists), [true, false])
})

test('a yes reaches neither another rule beneath its path, nor a later command, nor the target of a planted link', async (t) => {
  const { read } = workspace(t, { 'guarded/': '', mine: 'old', planted: { link: '../home' } })
  const { asked, box } = await asking(
    t,
    { askWrite: ['guarded', 'planted'] },
    ({ path }) => !path.endsWith('.mcp.json'),
  )
  await fails(box.exec('touch guarded guarded/plain && touch guarded/.mcp.json'))
  await fails(box.exec('touch planted/file'))
  assert.deepEqual(asked, ['guarded', 'guarded/.mcp.json'])
  await fails(box.exec('ln mine guarded/linked'))
  await succeeds(box.exec('ln mine twin && mv twin guarded/moved'))
  await succeeds(box.exec('echo new > mine'))
  assert.equal(read('guarded/moved'), 'old')
})

test('a yes is for the path that was shown, though a link is swapped meanwhile', async (t) => {
  const { read, exists } = workspace(t, { '../outside/a/': '', '../outside/b/': '', link: { link: '../outside/a' } })
  const { asked, box } = await asking(t, { askWrite: ['../outside'] }, async () => {
    fs.writeFileSync('asked', '')
    return until(() => exists('swapped'))
  })
  const swap = 'until [ -e asked ]; do sleep 0.01; done; ln -sfn ../outside/b link; touch swapped'
  await succeeds(box.exec(`(${swap}) & perl -e 'open F, ">link/file" or die; print F "text"'`))
  assert.deepEqual(
    [asked, read('../outside/a/file'), exists('../outside/b/file')],
    [['../outside/a/file'], 'text', false],
  )
})

test('only true allows, and with no callback the answer is no', async (t) => {
  const { exists } = workspace(t, { 'guarded/': '' })
  for (const decide of [() => 'yes', () => 1, () => ({ allow: true }), () => assert.fail('thrown')]) {
    await fails((await asking(t, { askWrite: ['guarded'] }, decide)).box.exec('touch guarded/file'))
  }
  const { box } = await asking(t, { askWrite: ['guarded'] }, () => ({ allow: false, reason: 'not today' }))
  assert.match((await box.exec('touch guarded/file')).violations[0].reason, /not today/)
  const unasked = await sandbox(t, { filesystem: { allowWrite: ['.'], askWrite: ['guarded'] } })
  assert.equal(await succeeds(unasked.exec('touch guarded/file; touch free && echo wrote')), 'wrote')
  assert.equal(exists('guarded/file'), false)
})

test('a question is withdrawn when its command ends, and a flood is bounded', async (t) => {
  workspace(t, { 'guarded/': '' })
  const signals = []
  const never = await asking(t, { askWrite: ['guarded'] }, ({ signal }) => new Promise(() => signals.push(signal)))
  const aborter = new AbortController()
  const running = never.box.exec('for n in $(seq 50); do : > guarded/$n & done; touch started; wait', {
    signal: aborter.signal,
  })
  await until(() => fs.existsSync('started') && signals.length >= 32)
  aborter.abort()
  await assert.rejects(running)
  await until(() => signals.every(({ aborted }) => aborted))
  assert.equal(signals.length, 32)

  const { asked, box } = await asking(t, { askWrite: ['guarded'] }, () => false)
  await fails(box.exec('cd guarded; touch $(seq 300)'))
  assert.equal(asked.length, 64)
})

test('in a lasting shell an answer holds for one run', async (t) => {
  workspace(t, { 'guarded/': '' })
  const { asked, box } = await asking(t, { askWrite: ['guarded'] })
  const shell = await box.shell()
  for (const _ of 'ab') assert.equal((await shell.run('touch guarded/a; touch guarded/a')).exitCode, 0)
  assert.deepEqual(asked, ['guarded/a', 'guarded/a'])
})

test('the file tools ask in the same way', async (t) => {
  const { outside, read, exists } = workspace(t, { '../outside/tree/a': '', '../outside/tree/b': '', mine: 'text' })
  const { asked, box } = await asking(t, { askWrite: [outside] }, ({ path }) => !path.endsWith('no'))
  await box.writeFile(join(outside, 'yes'), 'text')
  await assert.rejects(box.writeFile(join(outside, 'no'), 'text'), /not approved/)
  await box.rm(join(outside, 'tree'), { recursive: true })
  await box.rename('mine', join(outside, 'moved'))
  await box.writeFile('.vscode/settings.json', '{}')
  await assert.rejects(box.rename('../home', join(outside, 'home')))
  await assert.rejects(box.rename(outside, 'whole'), { code: 'ERR_REFUSED' })
  assert.deepEqual(asked, [...['yes', 'no', 'tree', 'moved'].map((name) => `../outside/${name}`), '.vscode'])
  assert.deepEqual(
    [read('../outside/moved'), exists('../outside/no'), exists('../outside/tree')],
    ['text', false, false],
  )
})

test('a yes makes a repository where git is vetted, and lifts no vetting', async (t) => {
  const { read, exists } = workspace(t, { 'guarded/': '' })
  const { box } = await asking(t, { askWrite: ['guarded'] }, () => true, { git: { vetChanges: true } })
  await succeeds(box.exec('cd guarded && git init -q new && cp -r new copy && git -C copy config user.name Me'))
  assert.match(read('guarded/copy/.git/config'), /name = Me/)
  const prepare = 'mkdir -p guarded/bad/objects && printf "[core]\\nfsmonitor = x\\n" > guarded/bad/config'
  await succeeds(box.exec(prepare))
  await fails(box.exec('mkdir guarded/bad/refs'))
  await fails(box.exec('cd guarded && git init -q third && git -C third config core.fsmonitor x'))
  assert.deepEqual([exists('guarded/bad/refs'), /fsmonitor/.test(read('guarded/third/.git/config'))], [false, false])
})
