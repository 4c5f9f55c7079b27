// git.vetChanges, git.openRepository and filesystem.unprotectCreated: daily git work goes, and nothing runs on the host.
// Passes: namespaces, landlock
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { test } from 'node:test'
import { onHost, REPOSITORY, WITH_GIT } from './support/git.mjs'
import { fails, isLandlock, sandbox, succeeds, workspace } from './support/index.mjs'

const KEYS = { git: { vetChanges: true, openRepository: true }, filesystem: { unprotectCreated: true } }
const open = (t, more = {}) => sandbox(t, [WITH_GIT, KEYS, more])
const SUBMODULE = 'git -c protocol.file.allow=always submodule -q'
const PLANTED = '[core]\\nrepositoryformatversion = 0\\nfsmonitor = ./planted\\n'
const python = (code) => ['python3', '-c', `import os\n${code}`]

/** Runs each text as a command of its own. None may fail, complain or be refused anything. */
async function worksQuietly(box, ...texts) {
  for (const text of texts) {
    const { exitCode, stderr, violations } = await box.exec(`set -e; ${text}`)
    assert.deepEqual({ exitCode, stderr, violations }, { exitCode: 0, stderr: '', violations: [] }, text)
  }
}

async function isRefused(box, command, reason) {
  const { violations } = await fails(box.exec(command), command)
  assert.match(violations.map((violation) => violation.reason).join(), reason, command)
}

test("remotes, branches and worktrees need no key, beside the user's own programs", async (t) => {
  const { exists } = workspace(t, { '.vscode/tasks.json': '{}' })
  await onHost(`${REPOSITORY} && git config core.pager less && git worktree add -q users`)
  await worksQuietly(
    await open(t),
    'git init -q --bare up.git; git remote add up up.git; git checkout -qb topic; git push -qu up topic',
    'git branch -m renamed; git checkout -q main; git branch -qD renamed; git remote rename up origin',
    'git worktree add -q side; git -C side commit -q --allow-empty -m side; git -C side sparse-checkout set a',
    'git worktree move side moved; git worktree remove moved; git worktree remove users; git gc -q',
  )
  assert.equal(await onHost('git remote; git config core.pager; git worktree list | wc -l'), 'origin\nless\n1')
  assert.deepEqual(['moved', 'users'].filter(exists), [])
})

test("submodules are fetched, and the user's own keep their hooks", async (t) => {
  const { exists } = workspace(t)
  await onHost(`(cd ../outside && ${REPOSITORY}) && ${REPOSITORY} && for name in kept lib/new; do
    ${SUBMODULE} add "$PWD/../outside" $name; done && git commit -qm two && ${SUBMODULE} deinit lib/new && rm -rf .git/modules/lib`)
  const box = await open(t)
  await worksQuietly(
    box,
    `${SUBMODULE} update --init; git -C kept remote add more ../more`,
    `${SUBMODULE} deinit -f lib/new`,
  )
  await worksQuietly(box, `rm -rf .git/modules/lib; ${SUBMODULE} update --init`)
  assert.ok(exists('lib/new/first'))
  await isRefused(box, 'rm .git/modules/kept/hooks/*', /hooks/)
  await isRefused(box, 'git -C lib/new config core.worktree ../../../../../home', /core\.worktree/)
})

test('no route gives a config a setting that runs a program', async (t) => {
  const { read } = workspace(t)
  await onHost(REPOSITORY)
  const box = await open(t)
  await worksQuietly(box, `git init -q made; printf '${PLANTED}' > planted`)
  for (const top of ['.', 'made']) {
    const config = `${top}/.git/config`
    for (const command of [
      `git -C ${top} config core.fsmonitor ./planted`,
      `cp planted copy && mv copy ${config}`,
      `sed -i 's/bare = false/fsmonitor = planted/' ${config}`,
    ])
      await isRefused(box, command, /core\.fsmonitor/)
    for (const command of [
      `cat planted >> ${config}`,
      `ln ${config} alias && cat planted >> alias`,
      `ln -s "$PWD/planted" link && mv -T link ${config}; grep planted ${config}`,
      `cp planted ${config}.worktree; grep planted ${config}.worktree`,
      `cp planted ${top}/.git/cordon-vetted.tmp`,
    ])
      await fails(box.exec(command), command)
    // A descriptor and a second name are kept across a change that is allowed.
    await succeeds(
      box.exec(
        `cp ${config} next && exec 3>> next && ln -f next kept && mv next ${config} && cat planted >&3 && cat planted >> kept`,
      ),
    )
    await assert.rejects(box.writeFile(config, 'planted'))
    assert.equal(box.check({ write: config }).allowed, false)
    assert.doesNotMatch(read(config), /planted/)
  }
  await fails(box.exec('rm .git/config'))
})

test('a folder is vetted as it becomes a git folder', async (t) => {
  const { read, exists } = workspace(t)
  const box = await open(t)
  await worksQuietly(
    box,
    `mkdir -p a/objects b/refs b/hooks c/refs d/refs e; printf '${PLANTED}' > a/config; : > b/hooks/pre-commit`,
  )
  for (const way of ['mkdir a/refs', 'touch a/refs', 'ln -s objects a/refs', 'mv e a/refs'])
    await isRefused(box, way, /core\.fsmonitor/)
  await isRefused(box, python('import socket; socket.socket(socket.AF_UNIX).bind("a/refs")'), /core\.fsmonitor/)
  await isRefused(box, 'mkdir b/objects', /outside the sandbox/)
  await isRefused(box, 'ln -s ../a/config c/config && mkdir c/objects', /vetChanges/)
  await assert.rejects(box.writeFile('a/refs/heads/x', ''), /core\.fsmonitor/)
  await assert.rejects(box.mkdir('a/refs'), /core\.fsmonitor/)
  await assert.rejects(box.rename('e', 'a/refs'), /core\.fsmonitor/)
  const keeping = `config = open("d/config", "w"); os.mkdir("d/hooks"); hooks = os.open("d/hooks", os.O_RDONLY)
os.mkdir("d/objects"); config.write("planted"); config.close(); os.open("pre-commit", os.O_CREAT, dir_fd=hooks)`
  await fails(box.exec(python(keeping)))
  assert.deepEqual([read('d/config'), exists('d/hooks/pre-commit'), exists('a/refs')], ['', false, false])
})

test('a config that one sandbox prepared is not trusted by the next', async (t) => {
  workspace(t)
  await worksQuietly(await open(t), `mkdir -p made/.git/refs; printf '${PLANTED}' > made/.git/config`)
  await isRefused(await open(t), 'mkdir made/.git/objects', /half made/)
})

test("a repository's rules vouch for no folder but its own, and for no path beneath its config", async (t) => {
  const { exists } = workspace(t, { 'keys/secret': 'secret' })
  const box = await open(t, { filesystem: { denyRead: ['keys/secret'] } })
  await onHost(`${REPOSITORY} && mkdir -p .GIT/objects .git/config.worktree && printf '${PLANTED}' > .GIT/config`)
  await fails(box.exec('mkdir .GIT/refs'))
  await fails(box.exec('mv keys .git/config.worktree/moved'))
  assert.deepEqual(['.GIT/refs', 'keys/secret'].map(exists), [false, true])
})

test("a command cannot claim the git folder of the user's worktree", async (t) => {
  workspace(t)
  await onHost(`${REPOSITORY} && git worktree add -q ../outside/users`)
  const box = await open(t)
  await worksQuietly(box, 'mkdir .git/worktrees/users/objects')
  await fails(box.exec('echo >> .git/worktrees/users/commondir'))
})

test("with a lasting home, a clone is still the sandbox's own in the next run", async (t) => {
  const { exists } = workspace(t)
  const lasting = { home: 'private', persistHome: true }
  await worksQuietly(await open(t, lasting), 'git init -q made')
  await fails((await open(t)).exec('rm made/.git/config'))
  await worksQuietly(await open(t, lasting), 'rm -rf made')
  assert.equal(exists('made'), false)
})

test('a repository can be copied and unpacked, and folders that only share its names are free', async (t) => {
  const { read } = workspace(t)
  await onHost(REPOSITORY)
  const box = await open(t)
  await worksQuietly(
    box,
    'tar cf a.tar .git/objects .git/refs .git/HEAD .git/hooks .git/config; mkdir unpacked; tar xf a.tar -C unpacked',
    'cp -a unpacked copied; git -C copied log >/dev/null',
    'mkdir -p src/hooks src/objects src/refs src/config app/hooks; touch src/hooks/useA.ts app/hooks/build app/config',
  )
  assert.deepEqual(
    [read('unpacked/.git/config'), read('copied/.git/config')],
    [read('.git/config'), read('.git/config')],
  )
  const { violations } = await box.exec(`rm copied/.git/config; printf '${PLANTED}' > copied/.git/config`)
  assert.match(violations[0].reason, /core\.fsmonitor/)
  assert.match(read('copied/.git/config.unvetted'), /planted/, 'what was refused is set aside')
})

test('installing a hook is refused, and those that the user installed run', async (t) => {
  const { read, path } = workspace(t, {
    '.husky/pre-commit': 'echo ran > log',
    '.husky/_/pre-commit': '#!/bin/sh\nsh .husky/pre-commit',
  })
  await onHost(REPOSITORY)
  fs.chmodSync(path('.husky/_/pre-commit'), 0o755)
  const box = await open(t)
  await worksQuietly(box, 'git init -q made; mkdir ready; : > ready/pre-commit')
  for (const command of [
    'git config core.hooksPath .husky/_',
    ': > .git/hooks/pre-commit',
    ': > made/.git/hooks/pre-commit',
    'mv made/.git/hooks/pre-push.sample made/.git/hooks/pre-push',
    'rm -r made/.git/hooks; ln -s ../../ready made/.git/hooks',
    'mv -T ready made/.git/hooks',
    ': > .husky/_/post-index-change',
  ])
    await isRefused(box, command, /Install hooks outside the sandbox/)
  await onHost('git config core.hooksPath .husky/_')
  // This is what husky does at each `npm install`.
  await worksQuietly(
    box,
    'git config core.hooksPath .husky/_; echo "*" > .husky/_/.gitignore',
    'rm -f .husky/_/husky.sh; echo "echo planted" | tee .husky/_/husky.sh > .husky/_/pre-commit',
    'git commit -q --allow-empty -m two',
  )
  assert.equal(read('log'), 'ran\n')
  assert.deepEqual([read('.husky/_/husky.sh'), /planted/.test(read('.husky/_/pre-commit'))], ['', false])
  for (const command of [
    ': > .husky/pre-push',
    ': > .husky/_/post-update',
    'echo > new; mv new .husky/_/pre-commit',
    'ln -s ../../log .husky/_/h',
    'mv .husky/_ old',
  ])
    await isRefused(box, command, /Install hooks outside the sandbox/)
  const { exitCode, violations } = await box.exec('echo planted > .husky/_/post-checkout')
  assert.deepEqual([exitCode, violations.length, fs.existsSync(path('.husky/_/post-checkout'))], [0, 1, false])
  await worksQuietly(box, 'rm -r .husky/_')
})

test("what a command made stays the sandbox's own, and what the user makes does not", async (t) => {
  const { exists } = workspace(t, { '../outside/.idea/run.xml': '', 'users/.idea/run.xml': '' })
  await onHost(`cd ../outside && ${REPOSITORY}`)
  const box = await open(t)
  await worksQuietly(box, 'git clone -q ../outside clone; mkdir -p .stage/.idea; mv .stage package')
  await onHost('git clone -q ../outside later')
  await worksQuietly(box, 'echo > clone/.idea/run.xml; mv clone moved', 'rm -rf moved package')
  for (const folder of ['later', 'users']) await fails(box.exec(`rm -rf ${folder}`), folder)
  assert.deepEqual(['moved', 'package', 'later/.git/config', 'users/.idea/run.xml'].map(exists), [
    false,
    false,
    true,
    true,
  ])
})

test('a command in a subfolder commits, and writes nothing else of the work tree', async (t) => {
  const { work } = workspace(t, { 'packages/one/file': 'one' })
  await onHost(REPOSITORY)
  const box = await open(t, { cwd: `${work}/packages/one` })
  await worksQuietly(box, 'echo two > file; git checkout -qb topic; git commit -qam two; git config user.name Agent')
  for (const file of ['../../first', '../../.git/hooks/pre-commit', '../../.git/config', 'HEAD'])
    await fails(box.exec(`echo >> ${file}`), file)
})

for (const format of ['files', 'reftable']) {
  test(`daily work goes in a linked worktree, with refs as ${format}`, async (t) => {
    workspace(t)
    // Git before 2.45 ignores the variable, and so tries the first format twice.
    await onHost(
      `cd ../outside && export GIT_DEFAULT_REF_FORMAT=${format} && ${REPOSITORY} && git worktree add -q -b agent ../work`,
    )
    const box = await open(t)
    await worksQuietly(
      box,
      'echo > new; git add new; git stash -q; git stash pop -q; git commit -qm new; git tag one; git checkout -qb topic',
      'git init -q --bare $TMPDIR/up; git remote add up $TMPDIR/up; git push -qu up topic; git fetch -q up',
      'git rebase -q --force-rebase main; git branch -qD agent; git gc -q',
    )
    for (const file of [
      '.git',
      '../outside/first',
      '../outside/.git/hooks/pre-commit',
      '../outside/.git/worktrees/work/commondir',
    ])
      await fails(box.exec(`echo >> ${file}`), file)
    await fails(box.exec('rm .git'))
    assert.equal(await onHost('git log -1 --format=%s topic'), 'new')
  })
}

test('a .git file that a command could have written opens no repository', async (t) => {
  const { outside } = workspace(t, { '.git': 'gitdir: ../outside/.git\n' })
  await onHost(`cd ../outside && ${REPOSITORY}`)
  await fails((await open(t)).exec(`echo > ${outside}/.git/description`))
  await succeeds((await open(t, { cwd: outside })).exec('echo > .git/description'))
})

test('with no broker the config stays closed, and a warning says so', async (t) => {
  workspace(t)
  await onHost(REPOSITORY)
  const box = await open(t, { allowNestedUserNamespaces: true })
  const { exitCode } = await box.exec('git config user.name Agent')
  // Without namespaces that key does nothing, and the broker stays.
  assert.deepEqual(
    [exitCode !== 0, /vetChanges needs the broker/.test(box.enforcement.warnings)],
    [!isLandlock, !isLandlock],
  )
})
