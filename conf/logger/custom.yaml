# Any Lightning logger: logger=custom logger.id=lightning.pytorch.loggers:CSVLogger
kind: custom
id: ""
