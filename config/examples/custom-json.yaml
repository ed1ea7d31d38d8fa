# JSON of your own, where the id or the time has an unusual name.
# Message: {"site": "north", "unit": 7, "sampled": "2026-03-01T08:00:00Z", "seq": 41, "temp": 21.4, "rh": -9999}
# Read as: north/7: temp
kafka:
  input_topic: readings
input:
  stream: [site, unit]
  time: sampled
  exclude: [seq]
  missing: [-9999]
forecast:
  bounds:
    rh: {min: 0, max: 100}
