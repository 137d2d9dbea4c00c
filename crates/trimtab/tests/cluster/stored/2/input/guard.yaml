guardData: true
