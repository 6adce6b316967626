// Sabaki's client lets the engine play both sides of a 19x19 game, and writes it to game.json.
const {writeFileSync} = require('fs')
const {Controller} = require('@sabaki/gtp')

const [program, network] = process.argv.slice(2)
const flags = ['--net', network, '--sims', '2', '--devices', '1', '--batch', '1', '--resign', '-1']
const engine = new Controller(program, ['go', 'gtp', ...flags])

async function ask(name, ...args) {
  const {error, content} = await engine.sendCommand({name, args})
  if (error) throw new Error(`${name}: ${content}`)
  return content
}

async function play() {
  await ask('boardsize', '19')
  await ask('komi', '7.5')
  await ask('clear_board')
  const moves = []
  while (moves.slice(-2).join() !== 'pass,pass' && moves.length < 500) {
    const lines = await ask('kata-genmove_analyze', 'BW'[moves.length % 2], '50')
    if (!/ scoreLead -?\d/.test(lines)) throw new Error(`no lead in ${lines}`)
    moves.push(lines.match(/^play (\w+)$/m)[1])
  }
  const dead = await ask('final_status_list', 'dead')
  writeFileSync('game.json', JSON.stringify({moves, dead, score: await ask('final_score')}))
}

engine.on('stderr', ({content}) => console.error(content))
engine.start()
play()
  .catch(error => {
    console.error(error)
    process.exitCode = 1
  })
  .finally(() => engine.stop())
