// A real day's work under `presets.coding`, with real tools against a server on loopback. It is not part of CI.
//
// Usage: npm run day [-- --landlock]
//
// Each step has to work at first try and report no violation. A second sandbox then installs again, and must download
// nothing. `--landlock` withholds namespaces, as a container does.
import assert from 'node:assert/strict'
import { exec, execFileSync, execSync, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import { homedir } from 'node:os'
import { join } from 'node:path'

import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import cordon from '../../index.js'
import { coordinates, serve, writeFiles } from './servers.mjs'

const TOOLS = ['git', 'npm', 'pnpm', 'yarn', 'python3', 'pytest', 'uv', 'cargo', 'go', 'mvn', 'javac', 'chromium']
const TOKEN = 'made-up-token'
const DOWNLOAD = /\.(tgz|whl|crate|zip|jar)$/

const missing = TOOLS.filter(
  (tool) => !process.env.PATH?.split(':').some((folder) => fs.existsSync(join(folder, tool))),
)
assert.deepEqual(missing, [], `Put these on PATH first: ${missing.join(', ')}`)

const root = fs.realpathSync(fs.mkdtempSync('/var/tmp/cordon-day-'))
process.on('exit', () => execSync('chmod -R u+w . && rm -rf "$PWD"', { cwd: root, env: { PATH: process.env.PATH } }))
if (process.argv.includes('--landlock')) {
  const stage = join(root, 'stage')
  execFileSync('cc', ['-o', stage, fileURLToPath(new URL('../../__test__/support/stage.c', import.meta.url))])
  const again = ['withhold', 'container', '--', process.execPath, fileURLToPath(import.meta.url)]
  process.exit(spawnSync(stage, again, { stdio: 'inherit' }).status ?? 1)
}

const { host, requests } = await serve(join(root, 'server'))
const home = join(root, 'home')
const work = join(home, 'project')
becomeNewUser()
writeUserSettings()
publishProject()

/** Runs a command as the user would, with no sandbox. */
const asUser = (/** @type {string} */ command, cwd = work) => promisify(exec)(command, { cwd })
const open = () => cordon.createSandbox([cordon.presets.coding, { cwd: work, network: { allowedDomains: [host] } }])
let failures = 0

/** @type {(name: string, attempt: () => Promise<unknown>) => Promise<void>} */
async function step(name, attempt) {
  try {
    await attempt()
    console.log(`ok    ${name}`)
  } catch (error) {
    failures++
    console.log(`FAIL  ${name}\n${/** @type {Error} */ (error).message.replace(/^/gm, '      ')}`)
  }
}

/** @type {(sandbox: import('../../index.js').Sandbox, command: string) => Promise<string>} */
async function succeed(sandbox, command) {
  const { exitCode, stdout, stderr, violations } = await sandbox.exec(`set -e; ${command}`)
  const refused = violations.map(({ kind, target, reason }) => `refused: ${kind} ${target} (${reason})`)
  assert.ok(exitCode === 0 && refused.length === 0, [`exit ${exitCode}`, stdout, stderr, ...refused].join('\n'))
  return stdout
}

const INSTALLS = {
  npm: 'cd with-npm; rm -rf node_modules; npm install --no-audit; npm test',
  pnpm: 'cd with-pnpm; rm -rf node_modules; pnpm install; pnpm test',
  Yarn: 'cd with-yarn; rm -rf node_modules; yarn install; yarn test',
  pip: 'cd python; rm -rf .venv; python3 -m venv .venv; .venv/bin/pip install greeting; .venv/bin/python -c "import greeting"',
  uv: 'cd python; rm -rf .venv; uv venv; uv pip install greeting; .venv/bin/python -c "import greeting"',
  cargo: 'cd rust; rm -rf target; cargo test',
  Go: 'cd go; go mod tidy; go run . | grep hello',
  Maven: 'cd java; mvn -B validate; javac -d target Main.java; java -cp target Main',
}

await asUser('cargo fetch', join(root, 'seed/offline'))
const requestsOfUser = requests.length
let sandbox = await open()
console.log(`Back end: ${sandbox.enforcement.backend}`)
await step('clone', () => succeed(sandbox, `git clone -q http://${host}/git/project.git .`))
await step("build offline from the user's crates", () => succeed(sandbox, 'cd offline; cargo build --offline'))
await step('update a crate that the user had fetched', () => succeed(sandbox, 'cd offline; cargo update; cargo build'))
for (const [tool, command] of Object.entries(INSTALLS)) {
  await step(`install, build and test with ${tool}`, () => succeed(sandbox, command))
}
await step('test with pytest', () => succeed(sandbox, 'cd python; pytest -q'))
await step('run a dev server, and look at it from the host and from Chromium', async () => {
  const server = sandbox.spawn('python3', ['-u', '-m', 'http.server', '-b', '127.0.0.1', '0'], {
    stdio: ['ignore', 'pipe', 'ignore'],
  })
  const [banner] = await once(/** @type {import('node:stream').Readable} */ (server.stdout), 'data')
  const port = Number(/port (\d+)/.exec(banner)?.[1])
  const page = await fetch(`http://127.0.0.1:${(await sandbox.expose(port)).port}/page.html`)
  assert.match(await page.text(), /served/)
  // Its own sandbox needs user namespaces. The other flags keep it from calling its maker.
  const quiet = '--disable-background-networking --disable-component-update --disable-sync --no-first-run'
  const onlyLoopback = '--no-proxy-server --host-resolver-rules="MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"'
  await succeed(
    sandbox,
    `chromium --headless --no-sandbox ${quiet} ${onlyLoopback} --dump-dom http://127.0.0.1:${port}/page.html | grep served`,
  )
})
await step('branch, commit and push', async () => {
  await succeed(
    sandbox,
    'git switch -qc topic; echo done > notes.txt; touch notes.swp; git add -A; git commit -qm Work; git push -qu origin topic',
  )
  const { stdout } = await asUser('git show --format=%an --name-only topic', join(root, 'server/git/project.git'))
  assert.match(stdout, /^Day User\n.*notes\.txt/s)
  assert.doesNotMatch(stdout, /notes\.swp/)
})
await step('no token is sent, or can be read', async () => {
  assert.deepEqual(
    requests.slice(requestsOfUser).filter(({ authorization }) => authorization),
    [],
  )
  assert.equal((await sandbox.exec(`env | grep ${TOKEN}; grep -rl ${TOKEN} ~/ ${home}`)).stdout, '')
})
await sandbox.close()

sandbox = await open()
for (const [tool, command] of Object.entries(INSTALLS)) {
  await step(`install again with ${tool}, from the cache`, async () => {
    const before = requests.length
    await succeed(sandbox, command)
    assert.deepEqual(
      requests.slice(before).filter(({ path }) => DOWNLOAD.test(path)),
      [],
    )
  })
}
await step('take turns with the user at pnpm', async () => {
  if (sandbox.enforcement.warnings.some((warning) => warning.includes('store-dir=.pnpm-store'))) {
    writeFiles(work, { 'with-pnpm/.npmrc': 'store-dir=.pnpm-store' })
    await succeed(sandbox, INSTALLS.pnpm)
  }
  await asUser('pnpm add second', join(work, 'with-pnpm'))
  await succeed(sandbox, 'cd with-pnpm; pnpm add third')
})
await sandbox.close()
console.log(failures === 0 ? 'Every step worked.' : `${failures} steps failed.`)
process.exit(failures === 0 ? 0 : 1)

/** Gives this process a new home and no other settings. The toolchains of the real user stay in reach. */
function becomeNewUser() {
  const { PATH, RUSTUP_HOME = join(homedir(), '.rustup') } = process.env
  for (const name of Object.keys(process.env)) delete process.env[name]
  Object.assign(process.env, { PATH, RUSTUP_HOME, HOME: home, LANG: 'C.UTF-8' })
  fs.mkdirSync(work, { recursive: true })
}

function writeUserSettings() {
  const [open, withLogin] = [`http://${host}`, `http://me:${TOKEN}@${host}`]
  writeFiles(home, {
    '.gitconfig': '[user]\nname = Day User\nemail = day@example.test\n[init]\ndefaultBranch = main\n',
    '.config/git/ignore': '*.swp\n',
    '.npmrc': `registry=${open}/npm/\n//${host}/npm/:_authToken=${TOKEN}\n`,
    '.yarnrc': `registry "${open}/npm/"\n`,
    '.yarnrc.yml': `npmRegistryServer: "${open}/npm/"\nunsafeHttpWhitelist: ["${new URL(open).hostname}"]\nenableTelemetry: false\n`,
    '.config/pip/pip.conf': `[global]\nindex-url = ${withLogin}/pypi/\ntrusted-host = ${host}\n`,
    '.config/uv/uv.toml': `[[index]]\nurl = "${withLogin}/pypi/"\ndefault = true\n`,
    '.cargo/config.toml': `[source.crates-io]\nreplace-with = "own"\n[registries.own]\nindex = "sparse+${open}/crates/"\ntoken = "${TOKEN}"\n`,
    '.config/go/env': `GOPROXY=${withLogin}/go\nGOSUMDB=off\n`,
    '.m2/settings.xml': `<settings><servers><server><id>own</id><username>me</username><password>${TOKEN}</password></server></servers>
      <mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>${open}/maven</url></mirror></mirrors></settings>`,
  })
}

function publishProject() {
  const manifest = JSON.stringify({
    private: true,
    dependencies: { greeting: '1' },
    scripts: { test: 'node -p "require(\'greeting\')"' },
  })
  /** @type {(folder: string, crate: string) => Record<string, string>} */
  const rust = (folder, crate) => ({
    [`${folder}/Cargo.toml`]: `[package]\nname = "day"\nedition = "2021"\n[dependencies]\n${crate} = "1"\n`,
    [`${folder}/src/lib.rs`]: `#[test]\nfn greets() { assert_eq!(${crate}::TEXT, "hello") }\n`,
  })
  writeFiles(join(root, 'seed'), {
    '.gitignore': 'node_modules\n.venv\ntarget\n.pnpm-store\n',
    'page.html': '<p>served</p>',
    'with-npm/package.json': manifest,
    'with-pnpm/package.json': manifest,
    'with-yarn/package.json': manifest,
    'python/test_day.py': 'import json\ndef test_day(tmp_path): assert json.loads("1") == 1\n',
    ...rust('rust', 'greeting'),
    ...rust('offline', 'fetched'),
    'go/go.mod': 'module day\n',
    'go/main.go': 'package main\nimport ("fmt"; "example.test/greeting")\nfunc main() { fmt.Println(greeting.Text) }\n',
    'java/pom.xml': `<project><modelVersion>4.0.0</modelVersion>${coordinates('day', 'day', '1.0')}<packaging>pom</packaging>
      <build><extensions><extension>${coordinates('day', 'greeting', '1.0')}</extension></extensions></build></project>`,
    'java/Main.java':
      'class Main { public static void main(String[] words) throws Exception { java.io.File.createTempFile("day", null); } }',
  })
  const push = 'git init -q && git add -A && git commit -qm First && git clone -q --bare . ../server/git/project.git'
  execSync(push, { cwd: join(root, 'seed') })
}
