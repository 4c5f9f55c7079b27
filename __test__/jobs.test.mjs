// Commands that run in the background.
// Passes: namespaces, landlock, portable
import assert from 'node:assert/strict'
import { test } from 'node:test'
import { sandbox, sleeper, until, workspace } from './support/index.mjs'

/** Reads until the output so far matches. */
async function readUntil(job, pattern) {
  let text = ''
  while (!pattern.test(text)) {
    await job.wait()
    const { output, running } = job.read()
    text += output
    assert.ok(running || pattern.test(text), `${pattern} is not in: ${text}`)
  }
  return text
}

test('a job is read in pieces, takes input, and is listed until it ends', async (t) => {
  workspace(t)
  const box = await sandbox(t)
  const job = box.start('echo ready; cat >&2; echo done; exit 3', { commandId: 'talk' })
  assert.equal(await readUntil(job, /\n/), 'ready\n')
  assert.deepEqual([await job.wait({ timeoutMs: 10 }), box.jobs()], [false, [job]])
  await assert.rejects(job.wait({ signal: AbortSignal.timeout(10) }), { name: 'TimeoutError' })
  // One character, in two writes.
  for (const byte of Buffer.from('é')) job.write(Uint8Array.of(byte))
  job.closeInput()
  assert.throws(() => job.write('more'), { code: 'ERR_CLOSED' })
  const { commandId, exitCode } = await job.exited
  const { output, ...apart } = job.readStreams()
  assert.deepEqual(apart, { stdout: 'done\n', stderr: 'é', omittedBytes: 0, running: false })
  assert.deepEqual([commandId, exitCode, output.length, box.jobs(), await job.wait()], ['talk', 3, 6, [], true])
  assert.deepEqual(job.read(), { output: '', truncated: false, running: false })
})

test('of a flood a job keeps the tail, in whole characters', async (t) => {
  workspace(t)
  const job = (await sandbox(t)).start('yes é | head -n 1000000; echo end', { keepBytes: 9 })
  await job.exited
  const { output, omittedBytes } = job.readStreams()
  assert.deepEqual([output, omittedBytes], ['\né\nend\n', 3_000_004 - 8])
})

test('a job on a terminal has its size, its keys and its end of input', async (t) => {
  workspace(t)
  const box = await sandbox(t)
  const job = box.start('stty size; read; stty size </dev/tty; cat; echo closed; sleep 600', {
    terminal: { columns: 50, rows: 9 },
  })
  await readUntil(job, /9 50/)
  job.resize(70, 20)
  job.write('\r')
  await readUntil(job, /20 70/)
  job.write('typed')
  job.closeInput()
  await readUntil(job, /typed.*closed/s)
  job.write('\x03')
  assert.equal((await job.exited).signal, 'SIGINT')
  assert.throws(() => box.start('true').resize(1, 1), { code: 'ERR_POLICY' })
})

test('a job ends when it is killed or aborted, at a limit, and with its sandbox', async (t) => {
  const { exists } = workspace(t)
  const [box, controller] = [await sandbox(t), new AbortController()]
  const start = (options) => box.start('touch refused; echo up; exec sleep 600', options)
  const jobs = [start(), start({ signal: controller.signal }), start()]
  await Promise.all(jobs.map((job) => readUntil(job, /up\n/)))
  jobs[0].kill()
  controller.abort()
  assert.equal((await start({ limits: { timeoutMs: 50 } }).exited).limit, 'timeoutMs')
  assert.match((await box.start(['no-such-program']).exited).failure, /no-such-program/)
  assert.throws(() => start({ keep: 1 }), { code: 'ERR_POLICY' })
  await box.close()
  const exits = await Promise.all(jobs.map((job) => job.exited))
  assert.deepEqual([exits.map(({ signal }) => signal), exists('refused')], [['SIGTERM', 'SIGKILL', 'SIGTERM'], false])
  assert.throws(start, { code: 'ERR_CLOSED' })
})

test('a kill reaches all the processes of a job, also once the first has ended', async (t) => {
  workspace(t)
  const [box, { command, count }] = [await sandbox(t, { processScope: 'sandbox' }), sleeper()]
  const job = box.start(`${command} & (trap '' TERM; exec ${command}) & wait`)
  await until(() => count() === 2)
  job.kill()
  assert.equal((await job.exited).signal, 'SIGTERM')
  await until(() => count() === 1)
  job.kill('SIGKILL')
  await until(() => count() === 0)
})
