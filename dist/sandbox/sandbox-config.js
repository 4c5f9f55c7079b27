// A path by which programs import srt.
module.exports = require('../../index.js')
