// `presets.coding`: the user's set-up without their secrets, a home that lasts, and a /tmp of its own.
// scripts/day.mjs tries the same with more tools.
// Passes: namespaces, landlock
import assert from 'node:assert/strict'
import { randomUUID } from 'node:crypto'
import fs from 'node:fs'
import net from 'node:net'
import { join } from 'node:path'
import { test } from 'node:test'
import cordon from '../index.js'
import {
  caFile,
  cli,
  defer,
  fails,
  isLandlock,
  listen,
  run,
  sandbox,
  setVariables,
  succeeds,
  talkTo,
  workspace,
  writeTree,
} from './support/index.mjs'

const coding = (t, layer = {}) => sandbox(t, [cordon.presets.coding, layer])
const withPreset = (...words) => run([cli, '--preset', 'coding', ...words])

test("git has the user's name, ignore file and conditional includes under every private home", async (t) => {
  const { home, root } = workspace(t, { 'notes.swp': '', 'kept.txt': '' })
  writeTree(home, {
    '.gitconfig': `\ufeff[user]\r\nname = Zoë\r\nemail = me@example.test\r\n[commit]\ngpgSign = true
      [core]\nexcludesFile = ~/ignored\n[alias]\nst = status --short\nup = !curl -H SECRET
      [http]\nextraHeader = Authorization: SECRET\n[url "https://me:SECRET@mirror.test/"]\ninsteadOf = https://code.test/
      [includeIf "gitdir:${root}/work/"]\npath = at-work\n[includeIf "gitdir:~/play/"]\npath = at-play\n[include]\npath = absent`,
    'at-work': '[user]\nemail = work@example.test\n[sendemail]\nsmtpPass = SECRET',
    'at-play': '[user]\nemail = play@example.test',
    ignored: '*.swp',
  })
  await succeeds(run('git init -q . && git init -q ../home/play/game'))
  for (const preset of [cordon.presets.default, cordon.presets.coding]) {
    const box = await sandbox(t, preset)
    assert.equal(await succeeds(box.exec('git st')), '?? kept.txt')
    assert.equal(
      await succeeds(box.exec('git commit -q --allow-empty -m one && git log -1 --format=%an/%ae')),
      'Zoë/work@example.test',
    )
    assert.equal(await succeeds(box.exec(`git -C ${home}/play/game config user.email`)), 'play@example.test')
    assert.equal(await succeeds(box.exec('git ls-remote --get-url https://code.test/a')), 'https://mirror.test/a')
    assert.doesNotMatch((await box.exec(`git config --list; grep -rh '' ~/ ${home}`)).stdout, /SECRET/)
  }
})

test("a private home trusts the user's own CA", async (t) => {
  workspace(t)
  setVariables(t, { NODE_EXTRA_CA_CERTS: caFile, SSL_CERT_FILE: '' })
  const network = { allowedDomains: ['allowed.test'] }
  await succeeds((await sandbox(t, [cordon.presets.default, { network }])).exec('curl -fsS https://allowed.test/'))
  await fails((await sandbox(t, { network })).exec('curl -fsS https://allowed.test/'))
})

test('each tool gets its registry, and no token is anywhere', async (t) => {
  const { home } = workspace(t)
  const url = (tool) => `https://me:SECRET@${tool}.test/path/`
  const files = {
    '.npmrc': `registry=${url('npm')} # was SECRET\r\n@team:registry=https://\${TEAM_HOST}/\r\n//npm.test/:_authToken=SECRET`,
    '.yarnrc': `registry "${url('yarn')}"\n"//yarn.test/:_authToken" SECRET`,
    '.yarnrc.yml': `npmScopes:\n  team:\n    npmRegistryServer: "${url('berry')}"\n    npmAuthToken: SECRET`,
    '.config/pip/pip.conf': `[global]\nextra-index-url =\n  ${url('other')}\n  ${url('pip')}\nproxy = me:SECRET@proxy.test`,
    '.config/uv/uv.toml': `[[index]]\nurl = "${url('uv')}"\ndefault = true`,
    '.cargo/config.toml': `[registries.own]\nindex = "sparse+${url('cargo')}"\ntoken = "SECRET"`,
    '.config/go/env': `GOPROXY=${url('go')},direct\nGOAUTH=SECRET`,
    '.m2/settings.xml': `<settings><servers><server><password>SECRET</password></server></servers>
      <mirrors><mirror><url>${url('maven')}</url></mirror></mirrors></settings>`,
  }
  writeTree(home, files)
  setVariables(t, { TEAM_HOST: 'team.test', PIP_INDEX_URL: url('variable'), NPM_TOKEN: 'SECRET' })
  const box = await coding(t)
  for (const [name, text] of Object.entries(files)) {
    const [, host] = [...text.matchAll(/SECRET@(\w+\.test\/path\/)/g)].at(-1)
    assert.ok((await succeeds(box.exec(`cat ~/${name}`))).includes(`https://${host}`), name)
  }
  assert.equal(await succeeds(box.exec('npm config get @team:registry')), 'https://team.test/')
  assert.equal(await succeeds(box.exec('echo $PIP_INDEX_URL')), 'https://variable.test/path/')
  assert.doesNotMatch((await box.exec(`env; grep -rh '' ~/ ${home}`)).stdout, /SECRET/)

  fs.rmSync(join(home, '.npmrc'))
  fs.writeFileSync(join(home, '.config/uv/uv.toml'), 'index-url = "SECRET')
  const next = await coding(t)
  await fails(next.exec('cat ~/.npmrc'))
  assert.match(next.enforcement.warnings.join(), /uv\.toml: its syntax is not valid/)
})

test('variables in settings get their values, but no token does, and a redacted path has a warning', async (t) => {
  const { home } = workspace(t)
  writeTree(home, {
    '.npmrc': `@a:registry=https://a.test/\${TEAM_PAT}/\n@b:registry=https://b.test/x8Kd-92LmQp-Zr7Tq4-SECRET/\nregistry=https://me:SECRET\\;x@c.test/`,
    '.yarnrc.yml': `npmRegistryServer: "\${MIRROR:-https://other.test}"`,
    '.m2/settings.xml': `<settings><mirrors><mirror><url>\${env.MIRROR}/m</url></mirror></mirrors></settings>`,
  })
  setVariables(t, { MIRROR: 'https://me:SECRET@mirror.test', TEAM_PAT: 'SECRET' })
  const box = await coding(t)
  const inside = await succeeds(box.exec('cat ~/.npmrc ~/.yarnrc.yml ~/.m2/settings.xml'))
  assert.match(inside, /b\.test\/redacted\/.*"https:\/\/mirror\.test".*<url>https:\/\/mirror\.test\/m</s)
  assert.doesNotMatch(inside, /SECRET/)
  assert.match(box.enforcement.warnings.join(), /\.npmrc: a part of a URL's path looks like a token/)
  const next = await coding(t, { filesystem: { allowWrite: ['~/.yarnrc.yml'] } })
  assert.match(await succeeds(next.exec('cat ~/.yarnrc.yml')), /\$\{MIRROR/)
})

test('what the policy hides, or a command could have pointed elsewhere, is not carried over', async (t) => {
  const { home } = workspace(t)
  writeTree(home, {
    '.gitconfig': '[user]\nname = Me\n[core]\nattributesFile = ~/.ssh/key',
    '.npmrc': 'registry=https://SECRET.test/',
    '.ssh/key': 'SECRET',
    '.config/pnpm/rc': 'store-dir=~/chosen',
    '../work/pnpm-lock.yaml': '',
    diary: 'SECRET',
    '.config/git/ignore': { link: '../../diary' },
  })
  const box = await coding(t, { filesystem: { denyRead: ['~/.npmrc'], allowWrite: ['~/.config'] } })
  assert.equal(await succeeds(box.exec('git config user.name')), 'Me')
  await fails(box.exec('grep -r SECRET ~/'))
  assert.equal(fs.existsSync(join(home, 'chosen')), false)
})

test('what the user has installed is there, cannot be changed, and can be added to', async (t) => {
  const { home } = workspace(t)
  const site = await succeeds(run(['python3', '-c', 'import site; print(site.getusersitepackages())']))
  const crate = '.cargo/registry/cache/index-1/one-1.0.0.crate'
  writeTree(site, { 'mine.py': 'print("module")' })
  writeTree(home, {
    '.nvm/nvm.sh': 'echo nvm',
    '.cache/ms-playwright/chromium-1/chrome': 'browser\n',
    [crate]: 'crate\n'.repeat(1000),
    'tools/own-tool': '#!/bin/sh\necho tool',
  })
  fs.chmodSync(join(home, 'tools/own-tool'), 0o755)
  setVariables(t, { PATH: `${home}/tools:${process.env.PATH}` })
  const box = await coding(t)
  const uses = `python3 -m mine; . $NVM_DIR/nvm.sh; cat ~/.cache/ms-playwright/*/chrome; head -1 ~/${crate}; bash -lc own-tool`
  const { stdout, stderr, violations } = await box.exec(uses)
  assert.deepEqual([stdout, stderr, violations], ['module\nnvm\nbrowser\ncrate\ntool\n', '', []])
  await succeeds(box.exec(`mkdir ~/.cache/ms-playwright/firefox-1 && touch ~/${crate}.new`))
  await fails(box.exec(`echo changed > ~/${crate}`))
  assert.deepEqual(fs.readdirSync(join(home, '.cache/ms-playwright')), ['chromium-1'])

  // The user's cargo cleans its cache, and the sandbox's has to fetch the crate for itself.
  fs.rmSync(join(home, crate))
  await succeeds((await coding(t)).exec(`echo fetched > ~/${crate}`))
})

test('Java is told the home and the temporary folder, and keeps the options that it had', async (t) => {
  workspace(t)
  const box = await coding(t, { env: { set: { JAVA_TOOL_OPTIONS: '-Xmx1g' } } })
  const [options, home, temp] = (await succeeds(box.exec('printenv JAVA_TOOL_OPTIONS HOME TMPDIR'))).split('\n')
  for (const part of [`-Duser.home=${home}`, `-Djava.io.tmpdir=${temp}`, '-Xmx1g'])
    assert.ok(options.includes(part), options)
})

test('the home lasts for one project, and the command line shows and deletes it', async (t) => {
  const { home, outside } = workspace(t)
  const path = await succeeds(withPreset('echo warm > ~/cache && echo ~'))
  assert.ok(path.startsWith(join(home, '.local/state/cordon/')), path)
  assert.equal(await succeeds(withPreset('--show-home')), path)
  const [same, other] = [await coding(t), await coding(t, { cwd: outside })]
  assert.equal(await succeeds(same.exec('cat ~/cache')), 'warm')
  assert.equal((await fails(other.exec(`cat ~/cache ${path}/cache`))).stdout, '')

  assert.match((await run([cli, '--delete-home'])).stderr, /a sandbox is using it/)
  await same.close()
  await succeeds(run([cli, '--delete-home']))
  assert.equal(fs.existsSync(path), false)
})

test('nothing that a command leaves in its home leads the host elsewhere, or stops the next start', async (t) => {
  const { home, outside } = workspace(t)
  writeTree(home, {
    '.gitconfig': '[user]\nname = Me',
    '.npmrc': 'registry=https://other.test/',
    '.config/git/ignore': 'x',
  })
  writeTree(outside, { file: 'kept' })
  const clutter = `cd; rm -r .gitconfig .npmrc .config; ln -s ${outside}/file .gitconfig; ln -s ${outside} .config; mkfifo .npmrc; chmod 0 .`
  await succeeds(withPreset(clutter))
  const output = await succeeds(withPreset('git config user.name; tail -qn1 ~/.npmrc ~/.config/git/ignore'))
  assert.equal(output, 'Me\nregistry=https://other.test/\nx')
  assert.deepEqual([fs.readdirSync(outside), fs.readFileSync(join(outside, 'file'), 'utf8')], [['file'], 'kept'])
})

test("pnpm's store has the user's path and the sandbox's files, or a warning gives the cure", async (t) => {
  const { home } = workspace(t, { 'pnpm-lock.yaml': '' })
  const store = join(home, '.local/share/pnpm/store')
  writeTree(store, { theirs: '' })
  const box = await coding(t)
  const used = JSON.parse(await succeeds(box.exec("sed -n 's/^store-dir=//p' ~/.config/pnpm/rc")))
  assert.equal(await succeeds(box.exec(`mkdir -p ${used} && touch ${used}/own && ls ${used}`)), 'own')
  assert.deepEqual(fs.readdirSync(store), ['theirs'])
  assert.equal(used === store, !isLandlock)
  assert.equal(/store-dir=/.test(box.enforcement.warnings.join()), isLandlock)
})

test('a store that a command has installed with stays in use', async (t) => {
  workspace(t)
  const store = "sed -n 's/^store-dir=//p' ~/.config/pnpm/rc"
  const first = await succeeds(
    withPreset(`mkdir node_modules; touch pnpm-lock.yaml; ${store} | tee node_modules/.modules.yaml`),
  )
  assert.equal(await succeeds(withPreset(store)), first)
})

test("/tmp is the sandbox's own and lasts, or a warning says that it is not", async (t) => {
  workspace(t)
  const path = `/tmp/${randomUUID()}`
  const [box, other] = [await coding(t), await coding(t)]
  assert.equal(/\/tmp/.test(box.enforcement.warnings.join()), isLandlock)
  assert.equal(box.check({ write: path }).allowed, !isLandlock)
  const { exitCode } = await box.exec(`echo kept > ${path}`)
  assert.deepEqual([exitCode === 0, fs.existsSync(path)], [!isLandlock, false])
  await fails(other.exec(['cat', path]))
  if (isLandlock) return
  assert.match(await succeeds(box.exec('find /tmp')), new RegExp(`^${path}$`, 'm'))
  assert.equal(String(await box.readFile(path)), 'kept\n')
  await box.writeFile(path, 'by the host')
  assert.deepEqual([await succeeds(box.exec(['cat', path])), fs.existsSync(path)], ['by the host', false])
  const talks = `net.createServer((peer) => peer.end('own')).listen('${path}.sock', () => net.connect('${path}.sock').on('end', process.exit).pipe(process.stdout))`
  assert.equal(await succeeds(box.exec(['node', '-e', talks])), 'own')
})

test('a workspace under /tmp works, and what lies beside it keeps its rules', async (t) => {
  workspace(t)
  const top = fs.mkdtempSync('/tmp/project-')
  defer(t, () => fs.rmSync(top, { recursive: true }))
  writeTree(top, { 'work/': '', 'beside/file': 'read', 'logs/': '' })
  await succeeds(run(['mkfifo', join(top, 'beside/fifo')]))
  await listen(
    t,
    net.createServer((peer) => peer.end('host')),
    join(top, 'beside/socket'),
  )
  const box = await coding(t, { cwd: join(top, 'work'), filesystem: { allowWrite: ['../logs/*.log'] } })
  assert.equal(await succeeds(box.exec('touch made ../logs/a.log && cat ../beside/file')), 'read')
  assert.ok(fs.existsSync(join(top, 'work/made')))
  for (const refused of ['touch ../beside/new', 'touch ../logs/other', 'exec 3<> ../beside/fifo', 'touch .bashrc']) {
    assert.equal((await fails(box.exec(refused), refused)).violations[0]?.kind, 'write', refused)
  }
  assert.equal((await fails(box.exec(talkTo(join(top, 'beside/socket'))))).stdout, '')
})
