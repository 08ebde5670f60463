default: {model: gpt-5.5, vision: true}
cheap: {model: gpt-5.5-mini, vision: false}
