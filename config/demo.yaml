# Points status, tail, ui and models at a running demo:  streamer tail --config config/demo.yaml
kafka:
  group: streamer-demo
  input_topic: streamer-demo.readings
  output_topic: streamer-demo.forecasts
  dead_letter_topic: streamer-demo.dead
