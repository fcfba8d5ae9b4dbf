module closedts

go 1.24
