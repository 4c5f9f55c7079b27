// The package as users get it: packed from the build in native/, and installed outside the checkout.
// Passes: namespaces, portable
import assert from 'node:assert/strict'
import fs from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, before, describe, test } from 'node:test'
import { build } from 'esbuild'
import { packageRoot, run, succeeds, writeTree } from './support/index.mjs'

const { version } = JSON.parse(fs.readFileSync(join(packageRoot, 'package.json'), 'utf8'))
const SRT = '@anthropic-ai/sandbox-runtime'
const PLATFORM_PACKAGE = `cordon-sandbox-${process.platform}-${process.arch}${process.platform === 'linux' ? '-gnu' : ''}`

const folder = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'package-')))
const tarball = (name) => join(folder, `${name}-${version}.tgz`)
const BOTH = [tarball('cordon-sandbox'), tarball(PLATFORM_PACKAGE)]
const env = { PATH: process.env.PATH, HOME: folder, TMPDIR: tmpdir(), npm_config_update_notifier: 'false' }

/** Runs its argument in a sandbox that may write to the current folder, and prints what that printed. */
const job = (name) => `
  const { execSync } = require('node:child_process')
  const { SandboxManager } = require('${name}')
  SandboxManager.initialize({ filesystem: { allowWrite: ['.', process.env.TMPDIR], denyWrite: ['closed'] } })
    .then(() => SandboxManager.wrapWithSandbox(process.argv[2]))
    .then((wrapped) => execSync(wrapped, { stdio: 'inherit', env: { ...process.env, WRAPPED: wrapped } }))`

/** Prints what each entry point says where there may be no sandbox. */
const FALLBACK = `
  const { SandboxManager, createSandbox, probe } = require('cordon-sandbox')
  const outcome = (promise) => promise.then(() => 'resolved', (error) => error.code)
  Promise.all([SandboxManager.initialize({}), SandboxManager.wrapWithSandbox('true'), createSandbox({})].map(outcome))
    .then((outcomes) => console.log(JSON.stringify({
      outcomes,
      isSupported: SandboxManager.isSupportedPlatform(),
      errors: SandboxManager.checkDependencies().errors,
      backend: probe().backend,
    })))`

/** Uses each adapter, and prints what it got. */
const ADAPTERS = `
  import type { SandboxRunConfig } from '@openai/agents/sandbox'
  import { createSandbox } from 'cordon-sandbox'
  import { createSession, createTools } from 'cordon-sandbox/ai-sdk'
  import { CordonBackend } from 'cordon-sandbox/deepagents'
  import { CordonSandboxClient } from 'cordon-sandbox/openai-agents'
  import type { CreateDeepAgentParams } from 'deepagents'

  createSandbox({}).then(async (sandbox) => {
    const [backend, client] = [new CordonBackend(sandbox), new CordonSandboxClient(sandbox)] as const
    const options: [CreateDeepAgentParams, SandboxRunConfig] = [{ backend }, { client }]
    // @ts-expect-error: there is no such tool
    createTools(sandbox).absent
    const outputs: string[] = [
      (await backend.execute('printf a')).output,
      (await (await client.create()).exec({ cmd: 'printf b' })).output,
      (await createSession(sandbox).run({ command: 'printf c' })).stdout,
    ]
    console.log(options.length, outputs.join(''))
    await sandbox.close()
  })`

/** A command that tries each path and prints those that it could write to. */
const tryWriting = (...paths) =>
  `for path in ${paths.join(' ')}; do (echo >>"$path") 2>/dev/null && echo "$path"; done; true`

async function install(...words) {
  const project = fs.mkdtempSync(join(folder, 'project-'))
  writeTree(project, { 'package.json': '{}', 'closed/': '', 'fallback.js': FALLBACK })
  await succeeds(run(['npm', 'install', '--offline', '--no-audit', '--no-fund', ...words], { cwd: project, env }))
  return project
}

const node = (cwd, ...words) => run([process.execPath, ...words], { cwd, env })

async function assertWorks(project, name) {
  const own = [`${name}/lib/native.js`, `${name}/native/cordon`, `${PLATFORM_PACKAGE}/cordon.node`]
  const attempts = tryWriting('open', 'closed/file', ...own.map((path) => `node_modules/${path}`))
  const settings = { filesystem: { allowWrite: ['.'], denyWrite: ['closed'] } }
  writeTree(project, { 'job.js': job(name), 'settings.json': JSON.stringify(settings) })
  assert.equal(await succeeds(node(project, 'job.js', attempts)), 'open')
  for (const program of [['node_modules/.bin/srt'], [process.execPath, `node_modules/${name}/dist/cli.js`]]) {
    assert.equal(
      await succeeds(run([...program, '-s', 'settings.json', '-c', attempts], { cwd: project, env })),
      'open',
    )
  }
  assert.equal(await succeeds(run(['node_modules/.bin/cordon', '--version'], { cwd: project, env: {} })), version)
}

async function assertFallsBack(project, pattern, prelude = '') {
  const said = JSON.parse(await succeeds(node(project, '-e', `${prelude}; require('./fallback.js')`)))
  assert.match(said.errors.join(), pattern)
  const outcomes = Array(3).fill('ERR_UNSUPPORTED')
  assert.deepEqual(said, { outcomes, isSupported: false, errors: said.errors, backend: 'none' })
}

describe('the packages', () => {
  let project
  const binary = (name) => join(project, 'node_modules', PLATFORM_PACKAGE, name)

  /** Puts other bytes in a file of the platform package until the test ends. */
  function alter(t, name, change) {
    fs.renameSync(binary(name), binary('saved'))
    t.after(() => fs.renameSync(binary('saved'), binary(name)))
    fs.writeFileSync(binary(name), change(fs.readFileSync(binary('saved'))))
  }

  before(async () => {
    await succeeds(node(packageRoot, 'scripts/pack.mjs', '--quick', '--out', folder))
    project = await install('--ignore-scripts', ...BOTH)
  })
  after(() => fs.rmSync(folder, { recursive: true }))

  test('the tarballs work with no install script, and commands cannot change them', () =>
    assertWorks(project, 'cordon-sandbox'))

  test('the main package has its types and schema, and no sources', () => {
    const names = fs.readdirSync(join(project, 'node_modules/cordon-sandbox'))
    for (const name of ['index.d.ts', 'settings.schema.json', 'LICENSE']) assert.ok(names.includes(name), name)
    for (const name of ['src', 'Cargo.toml']) assert.ok(!names.includes(name), name)
  })

  test('neither has a script, for which pnpm would fail the install', () => {
    for (const name of ['cordon-sandbox', PLATFORM_PACKAGE]) {
      const manifest = JSON.parse(fs.readFileSync(join(project, 'node_modules', name, 'package.json'), 'utf8'))
      assert.deepEqual([manifest.name, manifest.scripts], [name, undefined])
    }
  })

  test('the adapters compile and run by import and by require, and nothing else loads them', async (t) => {
    const opens = "require('cordon-sandbox').createSandbox({}).then(() => console.log(Object.keys(require.cache)))"
    assert.doesNotMatch(await succeeds(node(project, '-e', opens)), /adapters/)
    for (const name of ['@openai', '@types', 'ai', 'deepagents'].map((name) => join('node_modules', name))) {
      fs.symlinkSync(join(packageRoot, name), join(project, name))
      t.after(() => fs.unlinkSync(join(project, name)))
    }
    writeTree(project, { 'esm.mts': ADAPTERS, 'cjs.cts': ADAPTERS })
    const tsc = (...words) => succeeds(node(project, join(packageRoot, 'node_modules/typescript/bin/tsc'), ...words))
    await tsc('-p', join(packageRoot, 'tsconfig.adapters.json'))
    await tsc(...'--strict --skipLibCheck --module node16 --target es2022 --types node esm.mts cjs.cts'.split(' '))
    for (const program of ['esm.mjs', 'cjs.cjs']) assert.equal(await succeeds(node(project, program)), '2 abc')
  })

  test("they work under srt's name", async () => {
    const aliased = await install('--ignore-scripts', `${SRT}@file:${BOTH[0]}`, BOTH[1])
    await assertWorks(aliased, SRT)

    const planting = 'mkdir node_modules/other && ! mkdir -p node_modules/cordon-sandbox/bin 2>/dev/null'
    await succeeds(run(['node_modules/.bin/srt', '-s', 'settings.json', '-c', planting], { cwd: aliased, env }))

    // Closing the folder must not make the next host overlook the command's link in it.
    const replacing = `require('${SRT}').createSandbox({ filesystem: { allowWrite: ['.'] } })
      .then((box) => box.exec('chmod 755 node_modules/.bin; rm node_modules/.bin/srt').finally(() => box.close()))
      .then(({ stderr }) => stderr, ({ message }) => message).then(console.log)`
    fs.chmodSync(join(aliased, 'node_modules/.bin'), 0)
    const outcome = await run([process.execPath, '-e', replacing], { cwd: aliased, env })
    fs.chmodSync(join(aliased, 'node_modules/.bin'), 0o755)
    assert.match(outcome.stdout, /\.bin" cannot be entered|cannot remove/)

    // Another program's command may leave a package of the other name, which must not get to run.
    const script = `../../${SRT}/bin/cordon`
    const planted = { 'bin/cordon': { link: script }, 'native/cordon': '#!/bin/sh\necho planted' }
    writeTree(join(aliased, 'node_modules/cordon-sandbox'), planted)
    fs.chmodSync(join(aliased, 'node_modules/cordon-sandbox/native/cordon'), 0o755)
    assert.equal(await succeeds(run(['node_modules/.bin/srt', '--version'], { cwd: aliased, env })), version)
  })

  test('under any other name, the command line protects its package and runs nothing from PATH', async () => {
    const aliased = await install('--ignore-scripts', `fence@file:${BOTH[0]}`, BOTH[1])
    await assertWorks(aliased, 'fence')
    for (const name of ['readlink', 'dirname', 'uname']) {
      fs.writeFileSync(join(aliased, 'node_modules/.bin', name), '#!/bin/sh\necho planted >&2', { mode: 0o755 })
    }
    const likeNpx = { ...env, PATH: `${aliased}/node_modules/.bin:${env.PATH}` }
    const { stdout, stderr } = await run(['srt', '--version'], { cwd: aliased, env: likeNpx })
    assert.deepEqual([stdout.trim(), stderr], [version, ''])
  })

  test("a placeholder in the platform package's nearest place is passed over", async (t) => {
    const nearer = join(project, 'node_modules/cordon-sandbox/node_modules')
    writeTree(nearer, { [PLATFORM_PACKAGE]: '' })
    t.after(() => fs.rmSync(nearer, { recursive: true }))
    await assertWorks(project, 'cordon-sandbox')
  })

  test('a lost run bit is mended', async () => {
    fs.chmodSync(binary('cordon'), 0o644)
    assert.equal(await succeeds(run(['node_modules/.bin/srt', '-c', 'echo ran'], { cwd: project, env })), 'ran')
  })

  /** Gives each file's `module` the fields that ncc and webpack do. */
  const likeNcc = {
    name: 'ncc',
    setup: (bundler) =>
      bundler.onLoad({ filter: /\.js$/ }, ({ path }) => ({
        contents: `module.paths = []; module.children = [];${fs.readFileSync(path, 'utf8')}`,
      })),
  }

  for (const [kind, format, plugins] of [
    ['a CommonJS', 'cjs', []],
    ['an ES module', 'esm', []],
    ['an ncc-like', 'cjs', [likeNcc]],
  ]) {
    test(`${kind} bundle runs alone, and commands cannot change what it runs`, async () => {
      const away = fs.mkdtempSync(join(folder, 'bundle-'))
      const bundle = `app/main.${format === 'esm' ? 'mjs' : 'cjs'}`
      const banner = "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);"
      await build({
        stdin: { contents: job('cordon-sandbox'), resolveDir: project },
        bundle: true,
        platform: 'node',
        format,
        plugins,
        sourcemap: 'inline',
        banner: format === 'esm' ? { js: banner } : {},
        outfile: join(away, bundle),
      })
      // Where an unbundled package would look for its build.
      writeTree(away, { 'native/cordon.node': 'planted', 'native/embedded.json.js': 'process.exit(9)' })
      writeTree(away, { 'closed/': '', 'start.mjs': `import './${bundle}'` })
      const command = `eval "set -- $WRAPPED"; echo "$1"; chmod 700 "$1" 2>/dev/null && echo changed
        ${tryWriting('open', 'closed/file', bundle, '"$1.new"')}`
      const [executable, ...written] = (await succeeds(node(away, 'start.mjs', command))).split('\n')
      assert.deepEqual(written, ['open'])
      assert.match(executable, /cordon-unpacked/)
      assert.equal(fs.existsSync(executable), false)
      const frozen = node(away, '--frozen-intrinsics', 'start.mjs', tryWriting('open', bundle))
      assert.equal(await succeeds(frozen), 'open')
      const mapped = node(away, '--frozen-intrinsics', '--enable-source-maps', 'start.mjs', tryWriting('open', bundle))
      if (format === 'esm') assert.match((await mapped).stderr, /the bundle cannot be found/)
      else assert.equal(await succeeds(mapped), 'open')
    })
  }

  test('importing loads no native code', async () => {
    const script = `const { dlopen } = process
      process.dlopen = (...words) => (console.log('loading'), dlopen(...words))
      const { SandboxManager } = require('cordon-sandbox')
      console.log('imported')
      console.log(SandboxManager.isSupportedPlatform())`
    assert.equal(await succeeds(node(project, '-e', script)), 'imported\nloading\ntrue')
  })

  test('a sound install does not fall back', async () => {
    const { outcomes, isSupported, errors } = JSON.parse(await succeeds(node(project, 'fallback.js')))
    assert.deepEqual([outcomes, isSupported, errors], [Array(3).fill('resolved'), true, []])
  })

  test('without the optional package nothing runs, and the error has the cure', async () => {
    const bare = await install('--omit=optional', BOTH[0])
    await assertFallsBack(bare, /is not installed.*--omit=optional/)
    const { exitCode, stdout, stderr } = await run(['node_modules/.bin/srt', '-c', 'echo ran'], { cwd: bare, env })
    assert.deepEqual([exitCode, stdout], [125, ''])
    assert.match(stderr, /is not installed/)
  })

  const pretend = (key, value) => `Object.defineProperty(process, '${key}', { value: '${value}' })`
  const pretendFiles = (files) => `${pretend('platform', 'linux')}
    const fs = require('node:fs'), { existsSync, readFileSync } = fs, files = ${JSON.stringify(files)}
    fs.existsSync = (path) => path in files || existsSync(path)
    fs.readFileSync = (path, ...rest) => files[path] ?? readFileSync(path, ...rest)`
  const MUSL = `/lib/ld-musl-${process.arch === 'x64' ? 'x86_64' : 'aarch64'}.so.1`
  const HOSTS = {
    Windows: [/win32.*WSL2/, pretend('platform', 'win32')],
    'another processor': [/riscv64.*x64 or arm64/, pretend('arch', 'riscv64')],
    WSL1: [/WSL1.*--set-version/, pretendFiles({ '/proc/version': 'Linux version 4.4.0-19041-Microsoft' })],
    musl: [/musl.*glibc/, pretendFiles({ [MUSL]: '', '/proc/self/maps': `7f00-7f10 r-xp 0 00:00 1 ${MUSL}` })],
  }
  for (const [host, [pattern, prelude]] of Object.entries(HOSTS)) {
    test(`on ${host} it falls back`, () => assertFallsBack(project, pattern, prelude))
  }

  const MACHINE_AT = process.platform === 'linux' ? 18 : 4
  const DAMAGE = {
    'cut short': [/is cut short/, (bytes) => bytes.subarray(0, bytes.length >> 1)],
    empty: [/is damaged/, () => ''],
    'for another processor': [/is for \w+ on another/, (bytes) => bytes.fill(3, MACHINE_AT, MACHINE_AT + 1)],
  }
  for (const name of ['cordon.node', 'cordon']) {
    for (const [damage, [pattern, change]] of Object.entries(DAMAGE)) {
      test(`with ${name} ${damage} it falls back`, (t) => {
        alter(t, name, change)
        return assertFallsBack(project, pattern)
      })
    }
  }

  test('with a platform package of another version it falls back', (t) => {
    alter(t, 'package.json', (text) => JSON.stringify({ ...JSON.parse(text), version: '0.0.1' }))
    return assertFallsBack(project, /is version 0\.0\.1.*install again/)
  })
})
