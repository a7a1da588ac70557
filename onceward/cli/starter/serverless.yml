# `onceward deploy` builds the package, deploys this with osls, migrates, and syncs the app with Inngest.
# The package gets Onceward's `aws` and `postgres` extras, and those installed where it is built, such as `anthropic`.
# Settings and secrets are the SSM parameters under /SERVICE/STAGE, each named as its variable.
service: onceward
frameworkVersion: "4"
configValidationMode: error

package:
  artifact: dist/lambda.zip

provider:
  name: aws
  stage: prod
  region: us-east-1
  # Written with the package, whose wheels and bytecode suit these alone.
  runtime: ${file(dist/lambda.json):runtime}
  architecture: ${file(dist/lambda.json):architecture}
  memorySize: 1769 # One whole vCPU.
  versionFunctions: false
  logRetentionInDays: 30
  environment:
    ONCEWARD_SSM_PATH: /${self:service}/${sls:stage}
    ONCEWARD_OUTSIDE_SWEEP: "true" # The function `sweep`, below.
    ONCEWARD_BLOBS: !Sub s3://${Blobs}/blobs
    ONCEWARD_PUBLIC_URL: !GetAtt HttpApi.ApiEndpoint
  # For a private database. The subnets need a NAT gateway, to reach Inngest and the models.
  # vpc:
  #   securityGroupIds: [sg-0123456789abcdef0]
  #   subnetIds: [subnet-0123456789abcdef0, subnet-0123456789abcdef1]
  iam:
    role:
      statements:
        - Effect: Allow
          Action: ssm:GetParametersByPath
          Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/${self:service}/${sls:stage}
        - Effect: Allow
          Action: [s3:GetObject, s3:PutObject, s3:DeleteObject]
          Resource: !Sub ${Blobs.Arn}/blobs/*
        - Effect: Allow
          Action: s3:ListBucket # Without it, S3 reports a missing object as a denial.
          Resource: !GetAtt Blobs.Arn
        - Effect: Allow
          Action: bedrock:InvokeModelWithResponseStream # For `bedrock:` models.
          Resource:
            - !Sub arn:${AWS::Partition}:bedrock:*::foundation-model/anthropic.* # A profile routes to other regions.
            - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:inference-profile/*
            - !Sub arn:${AWS::Partition}:bedrock:*:${AWS::AccountId}:application-inference-profile/*

functions:
  worker:
    description: Takes each step for Inngest. The URL is public; every request must carry Inngest's signature.
    handler: onceward.aws.worker.handler
    timeout: 900
    url: true
  web:
    description: The API, the console, webhooks and Slack.
    handler: onceward.aws.web.handler
    timeout: 29
    events:
      - httpApi: "*"
  sweep:
    description: Revives overdue runs, whatever has become of Inngest.
    handler: onceward.aws.sweep.handler
    timeout: 180
    maximumRetryAttempts: 0 # The next minute's is the retry.
    maximumEventAge: 60
    events:
      - schedule: rate(1 minute)
  release:
    description: Migrates the database, then syncs the worker with Inngest.
    handler: onceward.aws.release.handler
    timeout: 900
    environment:
      ONCEWARD_WORKER_URL: !GetAtt WorkerLambdaFunctionUrl.FunctionUrl

resources:
  Resources:
    Blobs:
      Type: AWS::S3::Bucket
      # The ledger names these objects, and outlives the stack.
      DeletionPolicy: Retain
      UpdateReplacePolicy: Retain
      Properties:
        BucketEncryption:
          ServerSideEncryptionConfiguration:
            - ServerSideEncryptionByDefault: { SSEAlgorithm: AES256 }
        CorsConfiguration: # The console sends large files straight here. Add your own domain, if it has one.
          CorsRules:
            - AllowedOrigins: [!GetAtt HttpApi.ApiEndpoint]
              AllowedMethods: [PUT]
              AllowedHeaders: [content-type, x-amz-checksum-sha256]
        LifecycleConfiguration: # Uploads that no run was started with.
          Rules:
            - { Status: Enabled, Prefix: blobs/.uploads/, ExpirationInDays: 1 }
        OwnershipControls:
          Rules:
            - ObjectOwnership: BucketOwnerEnforced
        PublicAccessBlockConfiguration:
          BlockPublicAcls: true
          BlockPublicPolicy: true
          IgnorePublicAcls: true
          RestrictPublicBuckets: true
    BlobsPolicy:
      Type: AWS::S3::BucketPolicy
      Properties:
        Bucket: !Ref Blobs
        PolicyDocument:
          Version: "2012-10-17"
          Statement:
            - Effect: Deny
              Principal: "*"
              Action: s3:*
              Resource: [!GetAtt Blobs.Arn, !Sub "${Blobs.Arn}/*"]
              Condition:
                Bool: { aws:SecureTransport: "false" }
  Outputs:
    Blobs:
      Description: ONCEWARD_BLOBS, for the command line.
      Value: !Sub s3://${Blobs}/blobs
